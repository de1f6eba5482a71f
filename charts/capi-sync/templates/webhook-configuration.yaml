{{- if .Values.webhook.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: capi-sync
  labels:
    app.kubernetes.io/name: capi-sync
  {{- if .Values.webhook.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/capi-sync-webhook
  {{- end }}
webhooks:
# The API server repairs its stock objects through admission as it starts, and is not ready until it has.
- name: prioritylevels.capi-sync.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: capi-sync-webhook
      namespace: {{ .Release.Namespace | quote }}
      path: /validate-flowcontrol-apiserver-k8s-io-v1-prioritylevelconfiguration
  rules:
  - apiGroups: [flowcontrol.apiserver.k8s.io]
    apiVersions: [v1]
    resources: [prioritylevelconfigurations]
    operations: [CREATE, UPDATE, DELETE]
    scope: Cluster
  matchPolicy: Equivalent
  matchConditions:
  - name: skip-api-server
    expression: request.userInfo.username != 'system:apiserver'
  failurePolicy: Ignore
  timeoutSeconds: 3
  sideEffects: None
- name: flowschemas.capi-sync.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: capi-sync-webhook
      namespace: {{ .Release.Namespace | quote }}
      path: /validate-flowcontrol-apiserver-k8s-io-v1-flowschema
  rules:
  - apiGroups: [flowcontrol.apiserver.k8s.io]
    apiVersions: [v1]
    resources: [flowschemas]
    operations: [CREATE, UPDATE, DELETE]
    scope: Cluster
  matchPolicy: Equivalent
  matchConditions:
  - name: skip-api-server
    expression: request.userInfo.username != 'system:apiserver'
  failurePolicy: Ignore
  timeoutSeconds: 3
  sideEffects: None
# A bad rollout must be stoppable while no replica runs. The manager makes the same checks again.
- name: policies.capi-sync.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: capi-sync-webhook
      namespace: {{ .Release.Namespace | quote }}
      path: /validate-capi-sync-io-v1alpha1-nodelabelpolicy
  rules:
  - apiGroups: [capi-sync.io]
    apiVersions: [v1alpha1]
    resources: [nodelabelpolicies]
    operations: [CREATE, UPDATE]
    scope: Namespaced
  matchPolicy: Equivalent
  matchConditions:
  - name: spec-changes
    expression: request.operation == 'CREATE' || object.spec != oldObject.spec
  failurePolicy: Ignore
  timeoutSeconds: 5
  sideEffects: None
- name: budgets.capi-sync.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: capi-sync-webhook
      namespace: {{ .Release.Namespace | quote }}
      path: /validate-capi-sync-io-v1alpha1-nodechangebudget
  rules:
  - apiGroups: [capi-sync.io]
    apiVersions: [v1alpha1]
    resources: [nodechangebudgets]
    operations: [CREATE, UPDATE]
    scope: Namespaced
  matchPolicy: Equivalent
  matchConditions:
  - name: spec-changes
    expression: request.operation == 'CREATE' || object.spec != oldObject.spec
  failurePolicy: Ignore
  timeoutSeconds: 5
  sideEffects: None
- name: machines.capi-sync.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: capi-sync-webhook
      namespace: {{ .Release.Namespace | quote }}
      path: /validate-cluster-x-k8s-io-v1beta2-machine
  rules:
  - apiGroups: [cluster.x-k8s.io]
    apiVersions: [v1beta2, v1beta1]
    resources: [machines]
    operations: [CREATE, UPDATE]
    scope: Namespaced
  matchPolicy: Equivalent
  matchConditions:
  - name: keys-change
    expression: >-
      request.operation == 'CREATE' ||
      (has(object.metadata.labels) && (!has(oldObject.metadata.labels) || object.metadata.labels != oldObject.metadata.labels)) ||
      (has(object.metadata.annotations) && (!has(oldObject.metadata.annotations) || object.metadata.annotations != oldObject.metadata.annotations))
  failurePolicy: Ignore
  timeoutSeconds: 2
  sideEffects: None
- name: machinedeployments.capi-sync.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: capi-sync-webhook
      namespace: {{ .Release.Namespace | quote }}
      path: /validate-cluster-x-k8s-io-v1beta2-machinedeployment
  rules:
  - apiGroups: [cluster.x-k8s.io]
    apiVersions: [v1beta2, v1beta1]
    resources: [machinedeployments]
    operations: [CREATE, UPDATE]
    scope: Namespaced
  matchPolicy: Equivalent
  failurePolicy: Ignore
  timeoutSeconds: 2
  sideEffects: None
{{- end }}
