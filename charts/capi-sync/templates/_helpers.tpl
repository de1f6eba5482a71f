{{/* Takes root, name and, for a cluster-scoped object, cluster. */}}
{{- define "capi-sync.metadata" -}}
metadata:
  name: {{ .name }}
  {{- if not .cluster }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
  labels:
    app.kubernetes.io/name: capi-sync
{{- end }}

{{/* Takes root and name. */}}
{{- define "capi-sync.account" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "capi-sync.metadata" . }}
{{- with (.root.Values.serviceAccount).annotations }}
  annotations: {{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}

{{/* A role and its binding to `account`: cluster-wide, or else in `namespace` or the release's. */}}
{{- define "capi-sync.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (not (not .cluster)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "capi-sync.metadata" . }}
rules:
{{ include .rules (.with | default .root) | trim }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "capi-sync.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
- {kind: ServiceAccount, name: {{ .account | default "capi-sync" }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

{{/* The same in each namespace that is served, or cluster-wide if all are. */}}
{{- define "capi-sync.grantWhereServed" }}
{{- range include "capi-sync.namespaces" .root | fromJsonArray }}
{{- include "capi-sync.grant" (merge (dict "namespace" .) $) }}
{{- else }}
{{- include "capi-sync.grant" (merge (dict "cluster" true) .) }}
{{- end }}
{{- end }}

{{/* What `account` needs to guard its metrics, and a role for those who read them. */}}
{{- define "capi-sync.grantMetrics" }}
{{- if include "capi-sync.secureMetrics" .root }}
{{- include "capi-sync.grant" (dict "root" .root "name" (print .account "-metrics") "account" .account "rules" "rules.reviews" "cluster" true) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "capi-sync.metadata" (dict "root" .root "name" (print .account "-metrics-reader") "cluster" true) }}
rules:
{{ include "rules.metricsReader" . | trim }}
{{- end }}
{{- end }}

{{/* The namespaces that are served, as a JSON list. An empty one means all. */}}
{{- define "capi-sync.namespaces" }}
{{- $given := (.Values.rbac).namespaces | default .Values.settings.namespace | default list }}
{{- ternary $given (list $given) (kindIs "slice" $given) | uniq | toJson }}
{{- end }}

{{/* These two are empty for "no". They are on in the values of an older chart, which lack them. */}}
{{- define "capi-sync.hints" }}
{{- if dig "enabled" true (.Values.hints | default dict) }}yes{{ end }}
{{- end }}
{{- define "capi-sync.secureMetrics" }}
{{- if dig "secure" true (.Values.metrics | default dict) }}yes{{ end }}
{{- end }}

{{/* The settings that `command` takes, as list items, but for the one named `without`. */}}
{{- define "capi-sync.flags" }}
{{- $takes := get (.root.Files.Get "files/flags.yaml" | fromYaml) .command }}
{{- $settings := omit .root.Values.settings (.without | default "") }}
{{- $_ := set $settings "namespace" (include "capi-sync.namespaces" .root | fromJsonArray) }}
{{- if not (include "capi-sync.hints" .root) }}{{ $_ = set $settings "autoscaler-hints" false }}{{ end }}
{{- if include "capi-sync.secureMetrics" .root }}{{ $_ = set $settings "metrics-secure" true }}{{ end }}
{{- range $name, $value := $settings }}
{{- if not (has $name $takes) }}
{{- else if kindIs "bool" $value }}
- --{{ if not $value }}no-{{ end }}{{ $name }}
{{- else }}
{{- range ternary $value (list $value) (kindIs "slice" $value) }}
- {{ printf "--%s=%s" $name (ternary (toString .) (toJson .) (kindIs "string" .)) | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* What every Pod's spec has. It ends inside the container, for the caller to go on. */}}
{{- define "capi-sync.pod" -}}
{{- $values := .root.Values -}}
{{- /* `helm upgrade --reuse-values` brings none of the defaults that an older chart lacked. */ -}}
{{- $wait := ternary (dig "preStopSeconds" 5 $values.webhook | int) 0 (not (not .webhooks)) -}}
{{- $volumes := $values.extraVolumes | default list -}}
{{- $mounts := $values.extraVolumeMounts | default list -}}
{{- if and .webhooks $values.webhook.certManager.enabled -}}
{{- $volumes = prepend $volumes (dict "name" "tls" "secret" (dict "secretName" "capi-sync-webhook-tls")) -}}
{{- $mounts = prepend $mounts (dict "name" "tls" "mountPath" "/etc/capi-sync/tls" "readOnly" true) -}}
{{- end -}}
serviceAccountName: {{ .account | default "capi-sync" }}
# A Service named capi-sync-* would otherwise set CAPI_SYNC_* variables.
enableServiceLinks: false
# The manager takes up to 30 s to finish its writes and release its Lease.
terminationGracePeriodSeconds: {{ add 45 $wait }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- range $field, $value := merge (dict "imagePullSecrets" $values.image.pullSecrets "volumes" $volumes) (omit $values.pod "annotations" "labels") }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
containers:
- name: capi-sync
  image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
  imagePullPolicy: {{ $values.image.pullPolicy }}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  resources: {{- toYaml .resources | nindent 4 }}
  {{- with $values.env }}
  env: {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- with $mounts }}
  volumeMounts: {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- if $wait }}
  # The Service takes a moment to stop sending requests here. Kubernetes 1.29 has no `sleep` hook.
  lifecycle:
    preStop:
      exec: {command: [sleep, {{ toString $wait | quote }}]}
  {{- end }}
{{- end }}

{{/* Takes root, name, component, command, replicas and resources; also args, account, webhooks. */}}
{{- define "capi-sync.deployment" }}
{{- $mounted := and .webhooks .root.Values.webhook.certManager.enabled }}
{{- $labels := dict "app.kubernetes.io/name" "capi-sync" "app.kubernetes.io/component" .component }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "capi-sync.metadata" . }}
spec:
  replicas: {{ .replicas }}
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml (merge (dict) $labels (.root.Values.pod.labels | default dict)) | nindent 8 }}
        {{- if .webhooks }}
        capi-sync.io/serves-webhooks: "true"
        {{- end }}
      {{- with .root.Values.pod.annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- toYaml $labels | nindent 12 }}
      {{- include "capi-sync.pod" . | nindent 6 }}
        args:
        - {{ .command }}
        {{- range .args }}
        - {{ . }}
        {{- end }}
        - --metrics-bind-address=:8080
        - --health-probe-bind-address=:9440
        {{- if .webhooks }}
        - --webhook-bind-address=:9443
        {{- end }}
        {{- with include "capi-sync.flags" . | trim }}
        {{- . | nindent 8 }}
        {{- end }}
        {{- if $mounted }}
        - --webhook-cert-dir=/etc/capi-sync/tls
        {{- end }}
        ports:
        - {name: metrics, containerPort: 8080}
        - {name: health, containerPort: 9440}
        {{- if .webhooks }}
        - {name: webhook, containerPort: 9443}
        {{- end }}
        startupProbe:
          httpGet: {path: /healthz, port: health}
          periodSeconds: 2
          failureThreshold: 60
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 5
          timeoutSeconds: 5
{{- if gt (int .replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "capi-sync.metadata" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
{{- end }}
{{- end }}
