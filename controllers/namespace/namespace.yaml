apiVersion: v1
kind: Namespace
metadata:
  name: capi-sync-system
  labels:
    app.kubernetes.io/name: capi-sync
    pod-security.kubernetes.io/enforce: restricted
