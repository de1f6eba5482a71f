# Written by `make generate` from charts/capi-sync. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-sync-workload-features
rules:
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-sync-workload-features
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-sync-workload-features}
subjects:
- {kind: ServiceAccount, name: capi-sync-workload, namespace: kube-system}
