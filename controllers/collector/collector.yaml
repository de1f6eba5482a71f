# Written by `make generate` from charts/capi-sync. Do not edit.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: capi-sync-gc
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-sync-gc
  labels:
    app.kubernetes.io/name: capi-sync
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [nfd.k8s-sigs.io], resources: [nodefeatures], verbs: [list, watch, delete]}
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-sync-gc-metrics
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
  name: capi-sync-gc-metrics-reader
  labels:
    app.kubernetes.io/name: capi-sync
rules:
- {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-sync-gc
  labels:
    app.kubernetes.io/name: capi-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-sync-gc}
subjects:
- {kind: ServiceAccount, name: capi-sync-gc, namespace: "capi-sync-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-sync-gc-metrics
  labels:
    app.kubernetes.io/name: capi-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-sync-gc-metrics}
subjects:
- {kind: ServiceAccount, name: capi-sync-gc, namespace: "capi-sync-system"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: capi-sync-gc
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: collector
      app.kubernetes.io/name: capi-sync
  template:
    metadata:
      labels:
        app.kubernetes.io/component: collector
        app.kubernetes.io/name: capi-sync
    spec:
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/component: collector
            app.kubernetes.io/name: capi-sync
      serviceAccountName: capi-sync-gc
      # A Service named capi-sync-* would otherwise set CAPI_SYNC_* variables.
      enableServiceLinks: false
      # The manager takes up to 30 s to finish its writes and release its Lease.
      terminationGracePeriodSeconds: 45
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
            cpu: 10m
            memory: 128Mi
        args:
        - gc
        - --metrics-bind-address=:8080
        - --health-probe-bind-address=:9440
        - --metrics-secure
        ports:
        - {name: metrics, containerPort: 8080}
        - {name: health, containerPort: 9440}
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
