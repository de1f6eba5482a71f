# Written by `make generate` from charts/capi-sync. Do not edit.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: capi-sync-webhook
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: webhook
      app.kubernetes.io/name: capi-sync
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: capi-sync
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-sync-metrics
  labels:
    app.kubernetes.io/name: capi-sync
rules:
# To ask who a reader of the metrics is, and whether they may read them.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-sync-metrics-reader
  labels:
    app.kubernetes.io/name: capi-sync
rules:
- {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-sync-webhook
  labels:
    app.kubernetes.io/name: capi-sync
rules:
- apiGroups: [flowcontrol.apiserver.k8s.io]
  resources: [prioritylevelconfigurations, flowschemas]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-sync-webhook-policies
  labels:
    app.kubernetes.io/name: capi-sync
rules:
- {apiGroups: [capi-sync.io], resources: [nodelabelpolicies], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-sync-certificate
  labels:
    app.kubernetes.io/name: capi-sync
rules:
- {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], verbs: [list, watch]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [capi-sync]
  verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-sync-metrics
  labels:
    app.kubernetes.io/name: capi-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-sync-metrics}
subjects:
- {kind: ServiceAccount, name: capi-sync, namespace: "capi-sync-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-sync-webhook
  labels:
    app.kubernetes.io/name: capi-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-sync-webhook}
subjects:
- {kind: ServiceAccount, name: capi-sync, namespace: "capi-sync-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-sync-webhook-policies
  labels:
    app.kubernetes.io/name: capi-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-sync-webhook-policies}
subjects:
- {kind: ServiceAccount, name: capi-sync, namespace: "capi-sync-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-sync-certificate
  labels:
    app.kubernetes.io/name: capi-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-sync-certificate}
subjects:
- {kind: ServiceAccount, name: capi-sync, namespace: "capi-sync-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: capi-sync-certificate
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
rules:
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [capi-sync-webhook-cert], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: capi-sync-certificate
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: capi-sync-certificate}
subjects:
- {kind: ServiceAccount, name: capi-sync, namespace: "capi-sync-system"}
---
apiVersion: v1
kind: Service
metadata:
  name: capi-sync-webhook
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
spec:
  selector:
    app.kubernetes.io/name: capi-sync
    capi-sync.io/serves-webhooks: "true"
  ports:
  - name: webhook
    port: 443
    targetPort: webhook
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: capi-sync-webhook
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: webhook
      app.kubernetes.io/name: capi-sync
  template:
    metadata:
      labels:
        app.kubernetes.io/component: webhook
        app.kubernetes.io/name: capi-sync
        capi-sync.io/serves-webhooks: "true"
    spec:
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/component: webhook
            app.kubernetes.io/name: capi-sync
      serviceAccountName: capi-sync
      # A Service named capi-sync-* would otherwise set CAPI_SYNC_* variables.
      enableServiceLinks: false
      # The manager takes up to 30 s to finish its writes and release its Lease.
      terminationGracePeriodSeconds: 50
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      tolerations:
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - effect: NoSchedule
        key: capi-sync.io/uninitialized
        operator: Exists
      containers:
      - name: capi-sync
        image: "capi-sync:0.1.0"
        imagePullPolicy: IfNotPresent
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        resources:
          requests:
            cpu: 50m
            memory: 128Mi
        # The Service takes a moment to stop sending requests here. Kubernetes 1.29 has no `sleep` hook.
        lifecycle:
          preStop:
            exec: {command: [sleep, "5"]}
        args:
        - webhook
        - --metrics-bind-address=:8080
        - --health-probe-bind-address=:9440
        - --webhook-bind-address=:9443
        - --metrics-secure
        ports:
        - {name: metrics, containerPort: 8080}
        - {name: health, containerPort: 9440}
        - {name: webhook, containerPort: 9443}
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: capi-sync
  labels:
    app.kubernetes.io/name: capi-sync
webhooks:
# The API server repairs its stock objects through admission as it starts, and is not ready until it has.
- name: prioritylevels.capi-sync.io
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      name: capi-sync-webhook
      namespace: "capi-sync-system"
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
      namespace: "capi-sync-system"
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
      namespace: "capi-sync-system"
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
      namespace: "capi-sync-system"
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
      namespace: "capi-sync-system"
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
      namespace: "capi-sync-system"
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
