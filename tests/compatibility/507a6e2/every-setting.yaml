workers: 3
kube-api-qps: 250.5
kube-api-burst: 400
namespace: platform
watch-filter: blue
system-namespace: platform
shard: ''
local-cluster: true
allow-keys:
- ^kubernetes\.io/os$
- ^a{1,3}$
dry-run: false
infrastructure: true
infrastructure-host:
- AcmeMachine=Server.acme.example.com
allow-field-paths:
- ^spec\.rack$
cluster-timeout: 45s
cluster-memory-limit: 400
additional-sync-machine-labels:
- ^labels\.example\.com/
additional-sync-machine-annotations:
- ^notes\.example\.com/
sync-period: 1h30m
watch-timeout: 100s
leader-elect: true
leader-elect-lease-duration: 1m30s
leader-elect-renew-deadline: 40s
leader-elect-retry-period: 2500ms
metrics-bind-address: 127.0.0.1:0
health-probe-bind-address: 127.0.0.1:0
webhook-bind-address: 127.0.0.1:0
webhook-cert-dir: certs
webhook-cert-lifetime: 720h
allow-kubeconfig-exec: true
log-format: json
log-level: debug
gc: true
gc-interval: 20m
gc-grace: 45s
gc-resource:
- configmaps=label:example.com/node
features: true
feature-namespace:
- nfd
- vendor
feature-taints: true
feature-overwrite: true
feature-grace: 1m30s
feature-deny-label-ns:
- '*.example.org'
feature-extra-label-ns:
- open.example.org
feature-label-whitelist: ^gpu
feature-disable:
- annotations
- auto-prefix
server-seats: 1200
apf-warn-only: true
apf-exempt-warn-percent: 11.5
apf-exempt-deny-percent: 21
apf-guarantee-warn-percent: 76
apf-guarantee-deny-percent: 51
apf-level-warn-percent: 26
apf-level-deny-percent: 52
apf-queues-warn: 512
apf-queues-deny: 2048
apf-precedence-warn: 800
apf-precedence-deny: 200
