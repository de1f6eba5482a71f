# Written by `make generate` from charts/capi-sync. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-sync-workload-collector
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [nfd.k8s-sigs.io], resources: [nodefeatures], verbs: [list, watch, delete]}
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-sync-workload-collector
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-sync-workload-collector}
subjects:
- {kind: ServiceAccount, name: capi-sync-workload, namespace: kube-system}
