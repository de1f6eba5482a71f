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
