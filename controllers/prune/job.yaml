# Written by `make generate` from charts/capi-sync. Do not edit.
apiVersion: batch/v1
kind: Job
metadata:
  name: capi-sync-prune-keep-keys
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: capi-sync
        app.kubernetes.io/component: prune
    spec:
      restartPolicy: Never
      serviceAccountName: capi-sync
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
            cpu: 100m
            memory: 256Mi
        args:
        - prune
        - --yes
        - --keep-keys
