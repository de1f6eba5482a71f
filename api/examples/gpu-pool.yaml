# Label and taint the GPU Nodes of production Clusters. A later change goes out in batches, and
# waits for `capi-sync approve` if it would disrupt more than 25 Nodes of a cluster.
apiVersion: capi-sync.io/v1alpha1
kind: NodeLabelPolicy
metadata:
  name: gpu-pool
spec:
  clusterSelector:
    matchLabels: {env: prod}
  machineSelector:
    matchLabels: {pool: gpu}
  labels:
    example.com/gpu: "true"
  annotations:
    example.com/contact: ml-oncall
  taints:
  - {key: example.com/gpu, value: "true", effect: NoSchedule}
  rollout:
    batchSize: 10%
    interval: 2m
    maxDisruptedNodes: 25
