{{- define "capi-sync.monitoringMetadata" }}
{{- include "capi-sync.metadata" . }}
{{- with .root.Values.monitoring.labels }}
{{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "capi-sync.monitoringMetadata" (dict "root" . "name" "capi-sync") }}
spec:
  # The alerts and the dashboard select job="capi-sync".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: capi-sync
  podMetricsEndpoints:
  - port: metrics
{{- if include "capi-sync.secureMetrics" . }}
    scheme: https
    # Each process makes its own certificate, which no authority has signed.
    tlsConfig: {insecureSkipVerify: true}
    authorization:
      credentials: {name: capi-sync-monitor, key: token}
{{- $monitor := dict "root" . "name" "capi-sync-monitor" "account" "capi-sync-monitor" }}
---
# A PodMonitor can take a token only from a Secret. This account may do nothing but read metrics.
apiVersion: v1
kind: ServiceAccount
{{ include "capi-sync.metadata" $monitor }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
{{ include "capi-sync.metadata" $monitor }}
  annotations:
    kubernetes.io/service-account.name: capi-sync-monitor
type: kubernetes.io/service-account-token
{{- include "capi-sync.grant" (merge (dict "rules" "rules.metricsReader" "cluster" true) $monitor) }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "capi-sync.monitoringMetadata" (dict "root" . "name" "capi-sync") }}
spec: {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "capi-sync.monitoringMetadata" (dict "root" . "name" "capi-sync-dashboard") }}
    grafana_dashboard: "1"
data:
  capi-sync.json: | {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
