# Written by `make generate` from charts/capi-sync. Do not edit.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: capi-sync
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: manager
      app.kubernetes.io/name: capi-sync
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: capi-sync
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: manager
      app.kubernetes.io/name: capi-sync
  template:
    metadata:
      labels:
        app.kubernetes.io/component: manager
        app.kubernetes.io/name: capi-sync
        capi-sync.io/serves-webhooks: "true"
    spec:
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/component: manager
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
            cpu: 100m
            memory: 256Mi
        # The Service takes a moment to stop sending requests here. Kubernetes 1.29 has no `sleep` hook.
        lifecycle:
          preStop:
            exec: {command: [sleep, "5"]}
        args:
        - run
        - --leader-elect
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
