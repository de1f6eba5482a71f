# Keeps each team's policies to the team's own key prefix. It needs Kubernetes 1.30 or newer.
# Give each namespace its prefix, and let no team edit its own Namespace:
#   kubectl label namespace team-ml capi-sync.io/key-prefix=ml.example.com
# A namespace without that label may have no policy with a key. The system namespace is exempt.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: capi-sync-team-prefix
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [capi-sync.io]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE]
      resources: [nodelabelpolicies]
  matchConditions:
  # An older policy must still be able to lose its finalizer, and to be approved.
  - name: spec-changes
    expression: oldObject == null || object.spec != oldObject.spec
  variables:
  - name: domain
    expression: namespaceObject.metadata.?labels[?'capi-sync.io/key-prefix'].orValue('')
  - name: keys
    expression: >-
      object.spec.?labels.orValue({}).map(key, key)
      + object.spec.?annotations.orValue({}).map(key, key)
      + object.spec.?labelsFrom.orValue([]).map(label, label.key)
      + object.spec.?taints.orValue([]).map(taint, taint.key)
      + object.spec.?propagate.?labelPrefixes.orValue([])
      + object.spec.?propagate.?annotationPrefixes.orValue([])
  - name: foreign
    expression: >-
      variables.keys.filter(key, variables.domain == '' || !key.startsWith(variables.domain + '/'))
  validations:
  - expression: size(variables.foreign) == 0
    reason: Forbidden
    messageExpression: >-
      string(variables.foreign[0]) + (variables.domain == ''
      ? ' is not allowed, since the namespace has no label capi-sync.io/key-prefix'
      : ' is not allowed. Keys in this namespace must start with ' + variables.domain + '/')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: capi-sync-team-prefix
spec:
  policyName: capi-sync-team-prefix
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: NotIn, values: [capi-sync-system]}
