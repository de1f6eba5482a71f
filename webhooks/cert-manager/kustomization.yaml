apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- certificate.yaml
patches:
- target: {kind: ValidatingWebhookConfiguration, name: capi-sync}
  patch: |-
    - op: add
      path: /metadata/annotations
      value: {cert-manager.io/inject-ca-from: capi-sync-system/capi-sync-webhook}
- target: {kind: Deployment, name: "capi-sync(-webhook)?"}
  patch: |-
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --webhook-cert-dir=/etc/capi-sync/tls
    - op: add
      path: /spec/template/spec/containers/0/volumeMounts
      value: [{name: tls, mountPath: /etc/capi-sync/tls, readOnly: true}]
    - op: add
      path: /spec/template/spec/volumes
      value: [{name: tls, secret: {secretName: capi-sync-webhook-tls}}]
# The rights that it needs only to issue its own certificates.
- target: {group: rbac.authorization.k8s.io, name: capi-sync-certificate}
  patch: |-
    $patch: delete
    apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: {name: capi-sync-certificate}
