{{- define "rules.fleet" }}
- apiGroups: [cluster.x-k8s.io]
  resources: [clusters, machines, machinedeployments, machinepools]
  verbs: [get, list, watch]
{{- if include "capi-sync.hints" . }}
# Autoscaler hints.
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinepools], verbs: [patch]}
{{- end }}
- {apiGroups: [capi-sync.io], resources: [nodelabelpolicies], verbs: [get, list, watch, patch]}
- {apiGroups: [capi-sync.io], resources: [nodelabelpolicies/status], verbs: [patch]}
- {apiGroups: [capi-sync.io], resources: [nodechangebudgets], verbs: [get, list, watch, patch]}
- {apiGroups: [capi-sync.io], resources: [nodechangebudgets/status], verbs: [patch]}
# Tables. RBAC cannot select by label, and only those with capi-sync.io/inventory are read.
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
# Kubeconfigs. RBAC cannot select names by their suffix.
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
{{- end }}

{{- define "rules.infrastructure" }}
{{- $groups := concat (list "infrastructure.cluster.x-k8s.io" "vmware.infrastructure.cluster.x-k8s.io") (.Values.manager.infrastructureGroups | default list) }}
{{- /* A link names a kind, and only the server knows its plural. */}}
{{- range get .Values.settings "infrastructure-host" | default list }}
{{- $groups = append $groups (splitList ":" . | first | splitList "." | rest | join ".") }}
{{- end }}
- {apiGroups: {{ uniq $groups | toJson }}, resources: ["*"], verbs: [get, list, watch]}
- {apiGroups: [metal3.io], resources: [baremetalhosts], verbs: [get, list, watch]}
- {apiGroups: [tinkerbell.org], resources: [hardware], verbs: [get, list, watch]}
{{- end }}

{{- define "rules.manager" }}
{{- if .Values.settings.infrastructure }}
# For their contract labels.
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
{{- end }}
# To tell the deletion of a policy or a budget from an uninstall.
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [nodelabelpolicies.capi-sync.io, nodechangebudgets.capi-sync.io]
  verbs: [get]
{{- end }}

{{- define "rules.system" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, list, watch]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [capi-sync{{ range .Values.shards }}, capi-sync-shard-{{ .name }}{{ end }}]
  verbs: [update]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [capi-sync-settings]
  verbs: [get, create, patch]
# The built-in budget, whatever namespace is served, and the records of changes.
- {apiGroups: [capi-sync.io], resources: [nodechangebudgets], verbs: [get, list, watch, create, patch]}
- {apiGroups: [capi-sync.io], resources: [nodechangebudgets/status], verbs: [patch]}
- {apiGroups: [capi-sync.io], resources: [nodechanges], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
{{- end }}

{{/* In a cluster that is served. `make generate` writes api/workload-role from these too. */}}
{{- define "rules.local" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
# To tell what a change does to Pods.
- {apiGroups: [""], resources: [pods, persistentvolumeclaims, persistentvolumes], verbs: [list]}
- {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [list]}
- {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [list]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
# To honour PodDisruptionBudgets before a NoExecute taint.
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- if .Values.settings.features }}
- {apiGroups: [nfd.k8s-sigs.io], resources: [nodefeatures, nodefeaturerules], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [nodefeaturerules.nfd.k8s-sigs.io]
  verbs: [get]
# To notice a running nfd-master.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [nfd-master.nfd.kubernetes.io]
  verbs: [get]
{{- end }}
{{- end }}

{{- define "rules.collector" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [nfd.k8s-sigs.io], resources: [nodefeatures], verbs: [list, watch, delete]}
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch, delete]}
{{- end }}

{{/* Takes PLURAL[.GROUP]. */}}
{{- define "rules.collected" }}
{{- $parts := splitList "." . }}
- {apiGroups: [{{ rest $parts | join "." | quote }}], resources: [{{ first $parts | quote }}], verbs: [list, watch, delete]}
{{- end }}

{{/* The collector's rights, with those for each `gc-resource`. Takes root, name and account. */}}
{{- define "capi-sync.grantCollector" }}
{{- include "capi-sync.grant" (merge (dict "cluster" true "rules" "rules.collector") .) }}
{{- range $index, $mapping := get .root.Values.settings "gc-resource" | default list }}
{{- $path := splitList "=" $mapping | first | splitList "/" }}
{{- $scope := dict "cluster" (eq (len $path) 1) "namespace" (first $path) "with" (last $path) }}
{{- include "capi-sync.grant" (merge $scope (dict "name" (printf "%s-%d" $.name $index) "rules" "rules.collected") $) }}
{{- end }}
{{- end }}

{{- define "rules.webhook" }}
- apiGroups: [flowcontrol.apiserver.k8s.io]
  resources: [prioritylevelconfigurations, flowschemas]
  verbs: [list, watch]
{{- end }}

{{- define "rules.policyReader" }}
- {apiGroups: [capi-sync.io], resources: [nodelabelpolicies], verbs: [list, watch]}
{{- end }}

{{- define "rules.reviews" }}
# To ask who a reader of the metrics is, and whether they may read them.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}

{{- define "rules.metricsReader" }}
- {nonResourceURLs: [/metrics], verbs: [get]}
{{- end }}

{{- define "rules.caBundle" }}
- {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], verbs: [list, watch]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [capi-sync]
  verbs: [get, patch]
{{- end }}

{{- define "rules.certificate" }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [capi-sync-webhook-cert], verbs: [get, patch]}
{{- end }}
