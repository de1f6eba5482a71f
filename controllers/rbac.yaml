# Written by `make generate` from charts/capi-sync. Do not edit.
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
  name: capi-sync-fleet
  labels:
    app.kubernetes.io/name: capi-sync
rules:
- apiGroups: [cluster.x-k8s.io]
  resources: [clusters, machines, machinedeployments, machinepools]
  verbs: [get, list, watch]
# Autoscaler hints.
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinepools], verbs: [patch]}
- {apiGroups: [capi-sync.io], resources: [nodelabelpolicies], verbs: [get, list, watch, patch]}
- {apiGroups: [capi-sync.io], resources: [nodelabelpolicies/status], verbs: [patch]}
- {apiGroups: [capi-sync.io], resources: [nodechangebudgets], verbs: [get, list, watch, patch]}
- {apiGroups: [capi-sync.io], resources: [nodechangebudgets/status], verbs: [patch]}
# Tables. RBAC cannot select by label, and only those with capi-sync.io/inventory are read.
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
# Kubeconfigs. RBAC cannot select names by their suffix.
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-sync
  labels:
    app.kubernetes.io/name: capi-sync
rules:
# To tell the deletion of a policy or a budget from an uninstall.
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [nodelabelpolicies.capi-sync.io, nodechangebudgets.capi-sync.io]
  verbs: [get]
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
  name: capi-sync-fleet
  labels:
    app.kubernetes.io/name: capi-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-sync-fleet}
subjects:
- {kind: ServiceAccount, name: capi-sync, namespace: "capi-sync-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-sync
  labels:
    app.kubernetes.io/name: capi-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-sync}
subjects:
- {kind: ServiceAccount, name: capi-sync, namespace: "capi-sync-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: capi-sync
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, list, watch]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [capi-sync]
  verbs: [update]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [capi-sync-settings]
  verbs: [get, create, patch]
# The built-in budget, whatever namespace is served, and the records of changes.
- {apiGroups: [capi-sync.io], resources: [nodechangebudgets], verbs: [get, list, watch, create, patch]}
- {apiGroups: [capi-sync.io], resources: [nodechangebudgets/status], verbs: [patch]}
- {apiGroups: [capi-sync.io], resources: [nodechanges], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: capi-sync
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: capi-sync}
subjects:
- {kind: ServiceAccount, name: capi-sync, namespace: "capi-sync-system"}
