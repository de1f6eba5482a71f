apiVersion: v1
kind: ServiceAccount
metadata:
  name: capi-sync-workload
  namespace: kube-system
automountServiceAccountToken: false
---
# Kubernetes puts a token in here, which lasts until this Secret is deleted.
apiVersion: v1
kind: Secret
metadata:
  name: capi-sync-workload
  namespace: kube-system
  annotations:
    kubernetes.io/service-account.name: capi-sync-workload
type: kubernetes.io/service-account-token
