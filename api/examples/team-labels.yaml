# Copy a team's own label domain from Machines to Nodes, in every Cluster of this namespace.
apiVersion: capi-sync.io/v1alpha1
kind: NodeLabelPolicy
metadata:
  name: team-labels
spec:
  clusterSelector: {}
  propagate:
    labelPrefixes: [team.example.com/]
