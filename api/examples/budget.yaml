# Limit how many Nodes of each cluster any change may disrupt, whatever its source.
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
