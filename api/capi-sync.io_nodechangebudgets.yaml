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
