apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodelabelpolicies.capi-sync.io
  labels:
    clusterctl.cluster.x-k8s.io: ""
    clusterctl.cluster.x-k8s.io/move: ""
spec:
  group: capi-sync.io
  names:
    kind: NodeLabelPolicy
    listKind: NodeLabelPolicyList
    plural: nodelabelpolicies
    singular: nodelabelpolicy
    shortNames:
    - nlp
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Mode
      type: string
      jsonPath: .spec.mode
    - name: Priority
      type: integer
      jsonPath: .spec.priority
      priority: 1
    - name: Matched
      type: integer
      jsonPath: .status.matchedNodes
    - name: Synced
      type: integer
      jsonPath: .status.syncedNodes
    - name: Conflicts
      type: integer
      jsonPath: .status.conflictedNodes
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Keeps labels, annotations and taints on the Nodes that it selects, across clusters.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              clusterSelector:
                properties:
                  matchLabels:
                    description: Labels that must all be there, with these values.
                    maxProperties: 256
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a name of at most 63 characters, with an optional DNS
                        prefix, such as example.com/my-key
                      rule: self.all(k, k.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$')
                        && k.matches(r'^([^/]{1,253}/)?[^/]{1,63}$'))
                    - message: 'a value is null: write "" for empty'
                      rule: self.all(k, type(self[k]) == string)
                    additionalProperties:
                      maxLength: 63
                      nullable: true
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                  matchExpressions:
                    description: Requirements that must all be met.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          allOf:
                          - pattern: ^([^/]{1,253}/)?[^/]{1,63}$
                          description: The label's key.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label relates to the values. NotIn also matches where the
                            label is absent.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 1024
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                          > 0)
                    maxItems: 32
                    type: array
                type: object
                description: The Clusters to act on. {} is every Cluster in this namespace.
                x-kubernetes-map-type: atomic
              allNamespaces:
                default: false
                description: Select Clusters in every namespace, and come before their own policies. Honoured
                  only in capi-sync's system namespace.
                type: boolean
              machineSelector:
                properties:
                  matchLabels:
                    description: Labels that must all be there, with these values.
                    maxProperties: 256
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a name of at most 63 characters, with an optional DNS
                        prefix, such as example.com/my-key
                      rule: self.all(k, k.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$')
                        && k.matches(r'^([^/]{1,253}/)?[^/]{1,63}$'))
                    - message: 'a value is null: write "" for empty'
                      rule: self.all(k, type(self[k]) == string)
                    additionalProperties:
                      maxLength: 63
                      nullable: true
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                  matchExpressions:
                    description: Requirements that must all be met.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          allOf:
                          - pattern: ^([^/]{1,253}/)?[^/]{1,63}$
                          description: The label's key.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label relates to the values. NotIn also matches where the
                            label is absent.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 1024
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                          > 0)
                    maxItems: 32
                    type: array
                type: object
                description: Act only on Nodes whose Machine matches. A Node without a Machine then does
                  not match.
                x-kubernetes-map-type: atomic
              priority:
                default: 0
                description: Where policies want the same key, the higher priority wins, and then the
                  earlier name.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              propagate:
                properties:
                  labelPrefixes:
                    description: Copy the labels whose key starts with one of these.
                    items:
                      maxLength: 317
                      minLength: 1
                      type: string
                    maxItems: 32
                    type: array
                    default: []
                  annotationPrefixes:
                    description: Copy the annotations whose key starts with one of these.
                    items:
                      maxLength: 317
                      minLength: 1
                      type: string
                    maxItems: 32
                    type: array
                    default: []
                  from:
                    default:
                    - Machine
                    - MachineDeployment
                    description: Where to copy from. An earlier kind wins. A MachineDeployment, or a MachinePool
                      in its place, offers its template's metadata and then its own. InfrastructureMachine
                      and Host need the manager's --infrastructure, and offer only labels.
                    items:
                      enum:
                      - Machine
                      - MachineDeployment
                      - Cluster
                      - InfrastructureMachine
                      - Host
                      type: string
                    maxItems: 5
                    minItems: 1
                    type: array
                type: object
                description: Copy labels and annotations to the Node from its Cluster API objects, by
                  prefix. The keys by which tools such as Argo CD, Flux and Helm track their objects are
                  never copied.
              labels:
                description: Labels to set. They beat labelsFrom, which beats propagate.
                maxProperties: 256
                type: object
                x-kubernetes-validations:
                - message: each key must be a name of at most 63 characters, with an optional DNS prefix,
                    such as example.com/my-key
                  rule: self.all(k, k.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$')
                    && k.matches(r'^([^/]{1,253}/)?[^/]{1,63}$'))
                - message: 'a value is null: write "" for empty'
                  rule: self.all(k, type(self[k]) == string)
                additionalProperties:
                  maxLength: 63
                  nullable: true
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                  type: string
                default: {}
              labelsFrom:
                description: Labels to set from fields. If a value is missing or invalid, the last good
                  one stays.
                items:
                  description: A label whose value is a field of another object.
                  properties:
                    key:
                      allOf:
                      - pattern: ^([^/]{1,253}/)?[^/]{1,63}$
                      description: The label's key on the Node.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    kind:
                      description: The Node's Machine, MachineDeployment (or MachinePool) or Cluster,
                        the provider's machine or the host behind that, or the Node itself.
                      enum:
                      - Machine
                      - MachineDeployment
                      - Cluster
                      - InfrastructureMachine
                      - Host
                      - Node
                      type: string
                    fieldPath:
                      description: 'The field to read: fieldPath must be metadata.name, metadata.namespace,
                        metadata.labels[''KEY''] or metadata.annotations[''KEY'']; on a Machine also spec.failureDomain
                        or spec.version, and on a Cluster spec.topology.version. On a Node it must be
                        metadata.name or spec.providerID, and on an InfrastructureMachine or a Host a
                        path such as status.host.'
                      maxLength: 350
                      type: string
                    lookup:
                      description: Replace the field's value by a cell of the row that has it.
                      properties:
                        configMap:
                          description: The ConfigMap's name. It must have the label capi-sync.io/inventory.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        key:
                          description: The table's key in its data, such as hosts.csv.
                          maxLength: 253
                          pattern: ^[-._a-zA-Z0-9]+$
                          type: string
                        match:
                          description: The column in which to find the field's value. Case and surrounding
                            spaces are ignored.
                          maxLength: 253
                          minLength: 1
                          type: string
                        take:
                          description: The column that gives the label's value.
                          maxLength: 253
                          minLength: 1
                          type: string
                      required:
                      - configMap
                      - key
                      - match
                      - take
                      type: object
                    transform:
                      description: Steps after that. Sanitize drops accents, and turns punctuation and
                        spaces into dashes.
                      items:
                        enum:
                        - Lowercase
                        - Sanitize
                        type: string
                      maxItems: 2
                      type: array
                    default:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                      description: The value if the object is there, and the field or the cell is empty
                        or missing. A Node without a row gets it too, unless it already has another value,
                        which then stays.
                  required:
                  - key
                  - kind
                  - fieldPath
                  type: object
                  x-kubernetes-validations:
                  - message: fieldPath must be metadata.name, metadata.namespace, metadata.labels['KEY']
                      or metadata.annotations['KEY']; on a Machine also spec.failureDomain or spec.version,
                      and on a Cluster spec.topology.version. On a Node it must be metadata.name or spec.providerID,
                      and on an InfrastructureMachine or a Host a path such as status.host
                    rule: (self.kind != 'Node' && self.fieldPath.matches(r"^metadata\.(name|namespace|(labels|annotations)\['[-A-Za-z0-9_./]+'\])$"))
                      || (self.kind in ['InfrastructureMachine', 'Host'] && self.fieldPath.matches(r"^(metadata|spec|status)(\.[A-Za-z_][-A-Za-z0-9_]*|\['[-A-Za-z0-9_./]+'\]|\[[0-9]{1,4}\])+$"))
                      || (self.kind == 'Machine' && self.fieldPath in ['spec.failureDomain', 'spec.version'])
                      || (self.kind == 'Cluster' && self.fieldPath in ['spec.topology.version']) || (self.kind
                      == 'Node' && self.fieldPath in ['metadata.name', 'spec.providerID'])
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - key
                x-kubernetes-list-type: map
                default: []
              annotations:
                description: Annotations to set.
                maxProperties: 256
                type: object
                x-kubernetes-validations:
                - message: each key must be a name of at most 63 characters, with an optional DNS prefix,
                    such as example.com/my-key
                  rule: self.all(k, k.matches(r'^([A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?(\.[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$')
                    && k.matches(r'^([^/]{1,253}/)?[^/]{1,63}$'))
                - message: 'a value is null: write "" for empty'
                  rule: self.all(k, type(self[k]) == string)
                additionalProperties:
                  nullable: true
                  type: string
                default: {}
              taints:
                description: Taints to set.
                items:
                  description: A taint. Key and effect together identify it.
                  properties:
                    key:
                      allOf:
                      - pattern: ^([^/]{1,253}/)?[^/]{1,63}$
                      description: The taint's key.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    value:
                      description: The taint's value, if any.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    effect:
                      description: NoExecute also evicts the running Pods that do not tolerate it.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                  required:
                  - key
                  - effect
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - key
                - effect
                x-kubernetes-list-type: map
                default: []
              nodeSelector:
                properties:
                  matchLabels:
                    description: Labels that must all be there, with these values.
                    maxProperties: 256
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a name of at most 63 characters, with an optional DNS
                        prefix, such as example.com/my-key
                      rule: self.all(k, k.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$')
                        && k.matches(r'^([^/]{1,253}/)?[^/]{1,63}$'))
                    - message: 'a value is null: write "" for empty'
                      rule: self.all(k, type(self[k]) == string)
                    additionalProperties:
                      maxLength: 63
                      nullable: true
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                  matchExpressions:
                    description: Requirements that must all be met.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          allOf:
                          - pattern: ^([^/]{1,253}/)?[^/]{1,63}$
                          description: The label's key.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label relates to the values. NotIn also matches where the
                            label is absent.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 1024
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                          > 0)
                    maxItems: 32
                    type: array
                type: object
                description: Act only on Nodes that match. It does not see labels that a policy created.
                x-kubernetes-map-type: atomic
              propagation:
                default: Always
                description: Always keeps the keys right. OnInitialization sets them once on each Node
                  that is newer than the policy, and never restores or removes them.
                enum:
                - Always
                - OnInitialization
                type: string
              conflictPolicy:
                default: Report
                description: Report leaves a key that another writer holds. Adopt takes it over if it
                  has the wanted value already, and Force overwrites it. With either, the policy later
                  changes and removes it too.
                enum:
                - Report
                - Adopt
                - Force
                type: string
              deletionPolicy:
                default: Delete
                description: Whether deleting the policy removes its keys or leaves them.
                enum:
                - Delete
                - Orphan
                type: string
              mode:
                default: Enforce
                description: DryRun only reports in status, and outranks nothing. Paused leaves its keys
                  as they are.
                enum:
                - Enforce
                - DryRun
                - Paused
                type: string
              rollout:
                properties:
                  batchSize:
                    maximum: 2147483647
                    minimum: 1
                    pattern: ^([1-9][0-9]?|100)%$
                    x-kubernetes-int-or-string: true
                    description: 'The most Nodes to disrupt per cluster and interval: a number, or a percentage
                      rounded up.'
                  interval:
                    maxLength: 128
                    pattern: "^[-+]?(0|(([0-9]{1,12}(\\.[0-9]{0,12})?|\\.[0-9]{1,12})(ns|us|\xB5s|ms|s|m|h)){1,8})$"
                    type: string
                    x-kubernetes-validations:
                    - message: must be 1ms or longer, such as 2m
                      rule: duration(self) >= duration('1ms')
                    description: The time between batches, such as 2m. It is 1m if left out.
                  maxDisruptedNodes:
                    maximum: 2147483647
                    minimum: 0
                    pattern: ^(0|[1-9][0-9]?|100)%$
                    x-kubernetes-int-or-string: true
                    description: 'The most Nodes of one cluster to disrupt in ten minutes: a number, or
                      a percentage rounded down. Past it, the policy is held until `capi-sync approve`.'
                type: object
                description: A budget on this policy's keys. It counts every kind of change that budgets
                  can.
                default: {}
            required:
            - clusterSelector
            type: object
            x-kubernetes-validations:
            - message: 'nodeSelector names a label that this policy can write: select by another label'
              rule: '!has(self.nodeSelector) || !has(self.nodeSelector.matchLabels) || !self.nodeSelector.matchLabels.exists(r,
                (has(self.labels) && r in self.labels) || (has(self.labelsFrom) && self.labelsFrom.exists(l,
                l.key == r)) || (has(self.propagate) && has(self.propagate.labelPrefixes) && self.propagate.labelPrefixes.exists(p,
                r.startsWith(p))))'
            - message: 'nodeSelector names a label that this policy can write: select by another label'
              rule: '!has(self.nodeSelector) || !has(self.nodeSelector.matchExpressions) || !self.nodeSelector.matchExpressions.exists(r,
                (has(self.labels) && r.key in self.labels) || (has(self.labelsFrom) && self.labelsFrom.exists(l,
                l.key == r.key)) || (has(self.propagate) && has(self.propagate.labelPrefixes) && self.propagate.labelPrefixes.exists(p,
                r.key.startsWith(p))))'
            description: Which Nodes get which keys, and how carefully.
          status:
            properties:
              observedGeneration:
                type: integer
                description: The latest generation for which every Node of the connected clusters has
                  been decided. It is -1 until there is one.
                default: -1
              matchedNodes:
                type: integer
                description: The Nodes that the selectors match, in the connected clusters.
              syncedNodes:
                type: integer
                description: The matched Nodes that have all that the policy wants.
              conflictedNodes:
                type: integer
                description: The matched Nodes on which another writer or source has a key with another
                  value.
              unreachableClusters:
                type: integer
                description: The selected clusters that cannot be reached.
              hold:
                properties:
                  nodes:
                    description: The Nodes that the held change would disrupt, in all clusters.
                    type: integer
                  clusters:
                    description: The clusters that went past the limit, as namespace/name.
                    items:
                      type: string
                    type: array
                required:
                - nodes
                type: object
                description: Set while a change waits for `capi-sync approve`.
              approval:
                properties:
                  generation:
                    description: The generation that was approved.
                    type: integer
                  nodes:
                    description: How many Nodes may be disrupted.
                    type: integer
                  disruptedNodes:
                    type: integer
                    description: How many have been.
                required:
                - generation
                - nodes
                type: object
                description: Set while an approved change is being carried out.
              usedApprovals:
                properties:
                  ended:
                    description: A digest of each of the latest approvals from Git that are used up.
                    items:
                      type: string
                    type: array
                  begun:
                    type: string
                    description: The digest of the one that is being carried out.
                type: object
                description: Keeps an approval from Git from working twice, even if the annotations are
                  replaced.
              letThrough:
                type: string
                description: A copy of the annotation capi-sync.io/let-through, in case the annotations
                  are replaced.
              shards:
                description: Each shard's part, if any Cluster within the policy's reach belongs to a
                  shard.
                items:
                  description: One process's part of the status. The fields that the status also has mean
                    the same.
                  properties:
                    name:
                      description: The shard's name, or empty for the process that has none.
                      type: string
                    clusters:
                      description: A fingerprint of the Clusters that this entry is about.
                      type: string
                    observedGeneration:
                      type: integer
                      description: The generation for which the shard has decided every Node.
                    matchedNodes:
                      default: 0
                      description: The Nodes that the selectors match.
                      type: integer
                    syncedNodes:
                      default: 0
                      description: The matched Nodes that have all that the policy wants.
                      type: integer
                    conflictedNodes:
                      default: 0
                      description: The matched Nodes with a conflict.
                      type: integer
                    unreachableClusters:
                      default: 0
                      description: The selected clusters that cannot be reached.
                      type: integer
                    waitingNodes:
                      default: 0
                      description: The Nodes that are still to be disrupted.
                      type: integer
                    released:
                      default: false
                      description: The policy is being deleted, and this shard no longer needs its finalizer.
                      type: boolean
                    reason:
                      description: What Ready would say of this shard alone.
                      type: string
                    message:
                      description: Why, with an example.
                      type: string
                    hold:
                      properties:
                        nodes:
                          description: The Nodes that the held change would disrupt, in all clusters.
                          type: integer
                        clusters:
                          description: The clusters that went past the limit, as namespace/name.
                          items:
                            type: string
                          type: array
                      required:
                      - nodes
                      type: object
                      description: Set while a change to this shard's Nodes waits for approval.
                    approval:
                      properties:
                        generation:
                          description: The generation that was approved.
                          type: integer
                        nodes:
                          description: How many Nodes may be disrupted.
                          type: integer
                        disruptedNodes:
                          type: integer
                          description: How many have been.
                      required:
                      - generation
                      - nodes
                      type: object
                      description: The approval, and how much of it this shard has used.
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              conditions:
                description: Ready is True only when this generation is on every matched Node. Otherwise
                  its reason is the first that applies of Unhealthy, ApprovalRequired, Conflict, InvalidValue,
                  Unreachable and Progressing.
                items:
                  description: One aspect of an object's state.
                  properties:
                    type:
                      description: The aspect's name.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, for a person.
                      type: string
                    observedGeneration:
                      type: integer
                      description: The generation that this is about.
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
            description: How far the spec has reached the Nodes.
            default:
              observedGeneration: -1
        required:
        - spec
        type: object
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodechangebudgets.capi-sync.io
  labels:
    clusterctl.cluster.x-k8s.io: ""
    clusterctl.cluster.x-k8s.io/move: ""
spec:
  group: capi-sync.io
  names:
    kind: NodeChangeBudget
    listKind: NodeChangeBudgetList
    plural: nodechangebudgets
    singular: nodechangebudget
    shortNames:
    - ncb
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Max-Disrupted
      type: string
      jsonPath: .spec.maxDisruptedNodes
    - name: Batch
      type: string
      jsonPath: .spec.batchSize
    - name: Interval
      type: string
      jsonPath: .spec.interval
    - name: All-Namespaces
      type: boolean
      jsonPath: .spec.allNamespaces
      priority: 1
    - name: Held
      type: integer
      jsonPath: .status.hold.nodes
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Limits how many Nodes of a cluster capi-sync disrupts, whatever the source of the
          keys.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              clusterSelector:
                properties:
                  matchLabels:
                    description: Labels that must all be there, with these values.
                    maxProperties: 256
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a name of at most 63 characters, with an optional DNS
                        prefix, such as example.com/my-key
                      rule: self.all(k, k.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$')
                        && k.matches(r'^([^/]{1,253}/)?[^/]{1,63}$'))
                    - message: 'a value is null: write "" for empty'
                      rule: self.all(k, type(self[k]) == string)
                    additionalProperties:
                      maxLength: 63
                      nullable: true
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                  matchExpressions:
                    description: Requirements that must all be met.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          allOf:
                          - pattern: ^([^/]{1,253}/)?[^/]{1,63}$
                          description: The label's key.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label relates to the values. NotIn also matches where the
                            label is absent.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 1024
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                          > 0)
                    maxItems: 32
                    type: array
                type: object
                description: The Clusters to guard. {} is every Cluster in this namespace.
                x-kubernetes-map-type: atomic
              allNamespaces:
                default: false
                description: Select Clusters in every namespace. Honoured only in capi-sync's system namespace.
                type: boolean
              maxDisruptedNodes:
                maximum: 2147483647
                minimum: 0
                pattern: ^(0|[1-9][0-9]?|100)%$
                x-kubernetes-int-or-string: true
                description: 'The most Nodes of one cluster to disrupt in ten minutes: a number, or a
                  percentage of its Nodes rounded up. A change that would pass it is held until `capi-sync
                  approve`.'
              maxStrandedWorkloads:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: A change is held if it strands more workloads than this. It strands one by
                  taking more than half of the Nodes that match it, such as the last one.
              batchSize:
                maximum: 2147483647
                minimum: 1
                pattern: ^([1-9][0-9]?|100)%$
                x-kubernetes-int-or-string: true
                description: 'The most Nodes to disrupt per cluster and interval: a number, or a percentage
                  rounded up.'
              interval:
                maxLength: 128
                pattern: "^[-+]?(0|(([0-9]{1,12}(\\.[0-9]{0,12})?|\\.[0-9]{1,12})(ns|us|\xB5s|ms|s|m|h)){1,8})$"
                type: string
                x-kubernetes-validations:
                - message: must be 1ms or longer, such as 2m
                  rule: duration(self) >= duration('1ms')
                description: The time between batches, such as 2m. It is 1m if left out.
              counts:
                default:
                - LabelChanged
                - LabelRemoved
                - TaintRemoved
                - NoExecuteAdded
                - NoScheduleAdded
                - ResourceReduced
                - PodsHarmed
                description: The kinds of change that disrupt a Node. A taint's new value counts as adding
                  it. PodsHarmed is any change after which one of the Node's Pods is evicted or no longer
                  fits it.
                items:
                  enum:
                  - LabelChanged
                  - LabelRemoved
                  - TaintRemoved
                  - NoExecuteAdded
                  - NoScheduleAdded
                  - ResourceReduced
                  - PodsHarmed
                  type: string
                maxItems: 7
                minItems: 1
                type: array
              stages:
                description: The order in which Clusters get any change to existing Nodes. A Cluster belongs
                  to the first stage that selects it, and the rest go last.
                items:
                  description: Some of the budget's Clusters, which get a change before those of later
                    stages.
                  properties:
                    name:
                      description: What messages call it, such as canary.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    clusterSelector:
                      properties:
                        matchLabels:
                          description: Labels that must all be there, with these values.
                          maxProperties: 256
                          type: object
                          x-kubernetes-validations:
                          - message: each key must be a name of at most 63 characters, with an optional
                              DNS prefix, such as example.com/my-key
                            rule: self.all(k, k.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$')
                              && k.matches(r'^([^/]{1,253}/)?[^/]{1,63}$'))
                          - message: 'a value is null: write "" for empty'
                            rule: self.all(k, type(self[k]) == string)
                          additionalProperties:
                            maxLength: 63
                            nullable: true
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                        matchExpressions:
                          description: Requirements that must all be met.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                allOf:
                                - pattern: ^([^/]{1,253}/)?[^/]{1,63}$
                                description: The label's key.
                                maxLength: 317
                                pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                                type: string
                              operator:
                                description: How the label relates to the values. NotIn also matches where
                                  the label is absent.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for In and NotIn.
                                items:
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                  type: string
                                maxItems: 1024
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values, and Exists and DoesNotExist take none
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values)
                                > 0)
                          maxItems: 32
                          type: array
                      type: object
                      description: Its Clusters, less those that an earlier stage selects.
                    soak:
                      maxLength: 128
                      pattern: "^[-+]?(0|(([0-9]{1,12}(\\.[0-9]{0,12})?|\\.[0-9]{1,12})(ns|us|\xB5s|ms|s|m|h)){1,8})$"
                      type: string
                      x-kubernetes-validations:
                      - message: must be 0s or longer, such as 2m
                        rule: duration(self) >= duration('0s')
                      description: How long they are watched after their last Node has changed, such as
                        30m.
                  required:
                  - name
                  - clusterSelector
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-validations:
                - message: two stages have the same name
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
              healthTimeout:
                maxLength: 128
                pattern: "^[-+]?(0|(([0-9]{1,12}(\\.[0-9]{0,12})?|\\.[0-9]{1,12})(ns|us|\xB5s|ms|s|m|h)){1,8})$"
                type: string
                x-kubernetes-validations:
                - message: must be 1ms or longer, such as 2m
                  rule: duration(self) >= duration('1ms')
                description: How long a change waits for its Nodes and workloads to be healthy, or for
                  an eviction, before it is held. Of a cluster's budgets, the shortest that is set counts.
                  It is 10m if none is.
            required:
            - clusterSelector
            type: object
            x-kubernetes-validations:
            - message: the budget limits nothing. Set maxDisruptedNodes, batchSize, maxStrandedWorkloads
                or stages
              rule: has(self.maxDisruptedNodes) || has(self.batchSize) || has(self.maxStrandedWorkloads)
                || (has(self.stages) && size(self.stages) > 0)
            description: Which clusters are guarded, and how tightly.
          status:
            properties:
              observedGeneration:
                type: integer
                description: The generation that the manager enforces. It is -1 until there is one.
                default: -1
              hold:
                properties:
                  nodes:
                    description: The Nodes that the held changes would disrupt.
                    type: integer
                  clusters:
                    description: The clusters that went past the limit, as namespace/name.
                    items:
                      type: string
                    type: array
                  changes:
                    description: What is held, each as the kind of change and the key. If this is empty,
                      everything is.
                    items:
                      type: string
                    type: array
                required:
                - nodes
                type: object
                description: Set while a change waits for `capi-sync approve`.
              usedApprovals:
                properties:
                  ended:
                    description: A digest of each of the latest approvals from Git that are used up.
                    items:
                      type: string
                    type: array
                  begun:
                    type: string
                    description: The digest of the one that is being carried out.
                type: object
                description: Keeps an approval from Git from working twice, even if the annotations are
                  replaced.
              conditions:
                description: Ready is True while the budget is enforced and holds nothing.
                items:
                  description: One aspect of an object's state.
                  properties:
                    type:
                      description: The aspect's name.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, for a person.
                      type: string
                    observedGeneration:
                      type: integer
                      description: The generation that this is about.
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
            description: Whether a change is held.
            default:
              observedGeneration: -1
        required:
        - spec
        type: object
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodechanges.capi-sync.io
  labels:
    clusterctl.cluster.x-k8s.io: ""
    clusterctl.cluster.x-k8s.io/move: ""
spec:
  group: capi-sync.io
  names:
    kind: NodeChange
    listKind: NodeChangeList
    plural: nodechanges
    singular: nodechange
    shortNames:
    - nc
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Source
      type: string
      jsonPath: .spec.source
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Nodes
      type: string
      jsonPath: .status.nodes
    - name: Why
      type: string
      jsonPath: .status.why
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: The record of one change to existing Nodes. Editing or deleting it lets nothing through.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              source:
                description: What wants the change, as a Node's ledger names it. For a key of Machines,
                  the first one.
                type: string
              key:
                description: Set if this is all that is to happen to one key, as in `label example.com/pool`.
                type: string
              version:
                description: A digest of the policy's or the feature rule's spec, or `deleted`.
                type: string
              startedAt:
                description: When the manager first saw it.
                type: string
              author:
                description: The field manager that made the edit, if that is known.
                type: string
              earlierSpec:
                description: For an edit of a policy, its spec before that, as JSON. It is `null` for
                  a new policy.
                type: string
            required:
            - source
            type: object
            description: What the change is.
          status:
            properties:
              phase:
                default: Progressing
                description: Held, Paused and Progressing are open. The others have ended.
                enum:
                - Held
                - Paused
                - Progressing
                - Withdrawn
                - Superseded
                - Done
                type: string
              nodes:
                description: How many Nodes have been changed, of how many, as in 0/140.
                type: string
              why:
                description: What it waits for.
                type: string
              message:
                description: What to do about that.
                type: string
              heldBy:
                description: The budgets and policies whose approval it needs.
                items:
                  type: string
                type: array
              heldSince:
                description: When it was last held.
                type: string
              approvedBy:
                description: The user who ran `capi-sync approve`, or Git.
                type: string
              endedAt:
                description: An ended record is kept for 30 days.
                type: string
              keys:
                description: 'What changes: at most 64 keys and values.'
                items:
                  properties:
                    type:
                      description: label, annotation, taint or resource.
                      type: string
                    key:
                      description: A taint's is key:Effect.
                      type: string
                    old:
                      type: string
                      description: Left out if the key is added.
                    new:
                      type: string
                      description: Left out if the key is removed.
                    withdrawn:
                      type: boolean
                      description: True if this value was reverted before it had reached every Node that
                        was to get it.
                  required:
                  - type
                  - key
                  type: object
                type: array
              impact:
                description: 'What it does to Pods: at most the 30 worst.'
                items:
                  properties:
                    cluster:
                      description: As namespace/name.
                      type: string
                    workload:
                      description: Such as `DaemonSet gpu/driver`, or a key with a known effect.
                      type: string
                    effect:
                      description: As in a plan.
                      type: string
                    pods:
                      default: 0
                      description: How many suffer it.
                      type: integer
                    reason:
                      description: Why.
                      type: string
                  required:
                  - cluster
                  - workload
                  - effect
                  type: object
                type: array
              clusters:
                description: Each cluster's progress.
                items:
                  properties:
                    name:
                      description: The Cluster, as namespace/name.
                      type: string
                    phase:
                      description: How the change stands there.
                      enum:
                      - Held
                      - Paused
                      - Progressing
                      - Withdrawn
                      - Superseded
                      - Done
                      type: string
                    stage:
                      description: Its stage, if a budget has stages.
                      type: string
                    place:
                      default: 0
                      description: The place of that stage in their order, from 0.
                      type: integer
                    done:
                      default: 0
                      description: The Nodes that have been changed.
                      type: integer
                    waiting:
                      default: 0
                      description: The Nodes that are still to be.
                      type: integer
                    why:
                      description: What it waits for there.
                      type: string
                    nodes:
                      description: Their names. One record has at most 2,000.
                      items:
                        type: string
                      type: array
                  required:
                  - name
                  - phase
                  type: object
                type: array
            type: object
            default:
              phase: Progressing
              nodes: ""
              why: ""
              message: ""
              heldBy: []
              heldSince: ""
              approvedBy: ""
              endedAt: ""
              keys: []
              impact: []
              clusters: []
            description: How far it has come.
        required:
        - spec
        type: object
