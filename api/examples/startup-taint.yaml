# Taint each new GPU Node once. Whatever installs the driver removes the taint, and it stays off.
apiVersion: capi-sync.io/v1alpha1
kind: NodeLabelPolicy
metadata:
  name: startup-taint
spec:
  clusterSelector: {}
  machineSelector:
    matchLabels: {pool: gpu}
  propagation: OnInitialization
  taints:
  - {key: example.com/driver-not-ready, effect: NoSchedule}
