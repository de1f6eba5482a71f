# Limit how many Nodes of each cluster may get another label or taint, even if no Pod minds.
apiVersion: capi-sync.io/v1alpha1
kind: NodeChangeBudget
metadata:
  name: default
  namespace: capi-sync-system # allNamespaces is honoured only here.
spec:
  clusterSelector: {}
  allNamespaces: true
  maxDisruptedNodes: 10% # In ten minutes. A larger change waits for approval.
  batchSize: 5%
  interval: 2m
