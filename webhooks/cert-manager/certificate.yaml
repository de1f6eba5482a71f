# Written by `make generate` from charts/capi-sync. Do not edit.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: capi-sync-webhook
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
spec:
  secretName: capi-sync-webhook-tls
  dnsNames: [capi-sync-webhook.capi-sync-system.svc]
  issuerRef: {kind: Issuer, name: capi-sync}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: capi-sync
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
spec:
  selfSigned: {}
