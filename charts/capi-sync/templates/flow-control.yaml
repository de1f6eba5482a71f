{{- if and .Values.flowControl.enabled .Values.manager.enabled }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
{{ include "capi-sync.metadata" (dict "root" . "name" "capi-sync" "cluster" true) }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    lendablePercent: 50
    limitResponse:
      type: Queue
      queuing: {queues: 16, handSize: 4, queueLengthLimit: 50}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "capi-sync.metadata" (dict "root" . "name" "capi-sync" "cluster" true) }}
spec:
  priorityLevelConfiguration: {name: capi-sync}
  matchingPrecedence: 1000
  distinguisherMethod: {type: ByNamespace}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: capi-sync, namespace: {{ .Release.Namespace | quote }}}
    resourceRules:
    - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
    nonResourceRules:
    - {verbs: ["*"], nonResourceURLs: ["*"]}
---
# Renewals must not queue behind the manager's own lists.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "capi-sync.metadata" (dict "root" . "name" "capi-sync-leases" "cluster" true) }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: capi-sync, namespace: {{ .Release.Namespace | quote }}}
    resourceRules:
    - verbs: [get, create, update]
      apiGroups: [coordination.k8s.io]
      resources: [leases]
      namespaces: [{{ .Release.Namespace | quote }}]
{{- end }}
