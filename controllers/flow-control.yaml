# Written by `make generate` from charts/capi-sync. Do not edit.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: capi-sync
  labels:
    app.kubernetes.io/name: capi-sync
spec:
  priorityLevelConfiguration: {name: capi-sync}
  matchingPrecedence: 1000
  distinguisherMethod: {type: ByNamespace}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: capi-sync, namespace: "capi-sync-system"}
    resourceRules:
    - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
    nonResourceRules:
    - {verbs: ["*"], nonResourceURLs: ["*"]}
---
# Renewals must not queue behind the manager's own lists.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: capi-sync-leases
  labels:
    app.kubernetes.io/name: capi-sync
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: capi-sync, namespace: "capi-sync-system"}
    resourceRules:
    - verbs: [get, create, update]
      apiGroups: [coordination.k8s.io]
      resources: [leases]
      namespaces: ["capi-sync-system"]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: capi-sync
  labels:
    app.kubernetes.io/name: capi-sync
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    lendablePercent: 50
    limitResponse:
      type: Queue
      queuing: {queues: 16, handSize: 4, queueLengthLimit: 50}
