# Give every Node of the fleet its zone and its Cluster's cost centre.
apiVersion: capi-sync.io/v1alpha1
kind: NodeLabelPolicy
metadata:
  name: fleet-wide
  namespace: capi-sync-system # allNamespaces is honoured only here.
spec:
  allNamespaces: true
  clusterSelector: {}
  labelsFrom:
  - {key: example.com/zone, kind: Machine, fieldPath: spec.failureDomain}
  - {key: example.com/cost-center, kind: Cluster, fieldPath: "metadata.labels['cost-center']"}
