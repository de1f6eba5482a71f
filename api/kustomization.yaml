apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- capi-sync.io_nodelabelpolicies.yaml
- capi-sync.io_nodechangebudgets.yaml
- capi-sync.io_nodechanges.yaml
