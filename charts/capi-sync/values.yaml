image:
  # No image is published. Build the Dockerfile, push it, and name it here.
  repository: capi-sync
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Flags of `capi-sync run`, without their dashes. Each process gets those that it takes, and RBAC
# follows them. For example: {local-cluster: true, sync-period: 5m, allow-keys: ['^example\.com/']}
settings: {}

rbac:
  # Serve only these namespaces, with a Role in each, and no right to read Secrets or ConfigMaps
  # elsewhere. They must exist. For fleet-wide policies, list the release's namespace too.
  namespaces: []

hints:
  # Off drops the right to patch MachineDeployments and MachinePools, and the autoscaler's hints.
  enabled: true

metrics:
  # Over TLS, to callers that may get the URL /metrics. Off is plain HTTP, which any Pod can read.
  secure: true

manager:
  enabled: true
  # Of the main Deployment and of each shard's.
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # With settings.infrastructure: more API groups of infrastructure machines to read, for a provider
  # that does not use infrastructure.cluster.x-k8s.io.
  infrastructureGroups: []

# One more Deployment for each, such as {name: eu}. A shard may have its own `resources`.
shards: []

webhook:
  # The manager serves them. Without a manager they get a Deployment of their own.
  enabled: true
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  # How long a Pod that serves them goes on after it is told to stop, so that the API server has
  # turned to the other Pods by then. 0 is off.
  preStopSeconds: 5
  certManager:
    # Otherwise capi-sync issues its own certificates.
    enabled: false

# `capi-sync gc`, for this cluster only. To collect in the whole fleet, use `settings.gc`.
collector:
  enabled: false
  resources:
    requests: {cpu: 10m, memory: 128Mi}

# A Job that runs `capi-sync prune --yes`.
prune:
  enabled: false
  # keep-keys, stale or all. Only stale may run beside a manager.
  mode: keep-keys

crd:
  # `helm uninstall` leaves the CRDs, and so every policy and budget.
  enabled: true

flowControl:
  enabled: true

monitoring:
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # For the objects above, so that your Prometheus selects them.
  labels: {}

# For every ServiceAccount, such as the annotation of a cloud's workload identity.
serviceAccount:
  annotations: {}

# For every container, as in a Pod's spec. For example: [{name: HTTPS_PROXY, value: "..."}]
env: []
extraVolumes: []
extraVolumeMounts: []

# For every Pod.
pod:
  labels: {}
  annotations: {}
  nodeSelector: {}
  priorityClassName: ""
  tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  # Only capi-sync lifts this taint, so it must be able to run where every Node has it.
  - {key: capi-sync.io/uninitialized, operator: Exists, effect: NoSchedule}
