# Written by `make generate` from charts/capi-sync. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-sync-workload
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
# To tell what a change does to Pods.
- {apiGroups: [""], resources: [pods, persistentvolumeclaims, persistentvolumes], verbs: [list]}
- {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [list]}
- {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [list]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
# To honour PodDisruptionBudgets before a NoExecute taint.
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-sync-workload
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-sync-workload}
subjects:
- {kind: ServiceAccount, name: capi-sync-workload, namespace: kube-system}
