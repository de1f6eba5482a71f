# Written by `make generate` from charts/capi-sync. Do not edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-sync-webhook
  labels:
    app.kubernetes.io/name: capi-sync
rules:
- apiGroups: [flowcontrol.apiserver.k8s.io]
  resources: [prioritylevelconfigurations, flowschemas]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-sync-webhook-policies
  labels:
    app.kubernetes.io/name: capi-sync
rules:
- {apiGroups: [capi-sync.io], resources: [nodelabelpolicies], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-sync-certificate
  labels:
    app.kubernetes.io/name: capi-sync
rules:
- {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], verbs: [list, watch]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [capi-sync]
  verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-sync-webhook
  labels:
    app.kubernetes.io/name: capi-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-sync-webhook}
subjects:
- {kind: ServiceAccount, name: capi-sync, namespace: "capi-sync-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-sync-webhook-policies
  labels:
    app.kubernetes.io/name: capi-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-sync-webhook-policies}
subjects:
- {kind: ServiceAccount, name: capi-sync, namespace: "capi-sync-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-sync-certificate
  labels:
    app.kubernetes.io/name: capi-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-sync-certificate}
subjects:
- {kind: ServiceAccount, name: capi-sync, namespace: "capi-sync-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: capi-sync-certificate
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
rules:
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [capi-sync-webhook-cert], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: capi-sync-certificate
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: capi-sync-certificate}
subjects:
- {kind: ServiceAccount, name: capi-sync, namespace: "capi-sync-system"}
