# Written by `make generate` from charts/capi-sync. Do not edit.
# A PodMonitor can take a token only from a Secret. This account may do nothing but read metrics.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: capi-sync-monitor
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  name: capi-sync-monitor
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
  annotations:
    kubernetes.io/service-account.name: capi-sync-monitor
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-sync-monitor
  labels:
    app.kubernetes.io/name: capi-sync
rules:
- {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capi-sync-monitor
  labels:
    app.kubernetes.io/name: capi-sync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: capi-sync-monitor}
subjects:
- {kind: ServiceAccount, name: capi-sync-monitor, namespace: "capi-sync-system"}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: capi-sync
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
spec:
  # The alerts and the dashboard select job="capi-sync".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: capi-sync
  podMetricsEndpoints:
  - port: metrics
    scheme: https
    # Each process makes its own certificate, which no authority has signed.
    tlsConfig: {insecureSkipVerify: true}
    authorization:
      credentials: {name: capi-sync-monitor, key: token}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: capi-sync
  namespace: "capi-sync-system"
  labels:
    app.kubernetes.io/name: capi-sync
spec:
  groups:
  - name: capi-sync
    rules:
    - alert: CapiSyncDown
      expr: absent(capi_sync_build_info{job="capi-sync"})
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: No capi-sync process is being scraped.
    - alert: CapiSyncNoLeader
      expr: >-
        max by (name) (max_over_time(leader_election_master_status{job="capi-sync"}[1h]))
        unless on (name) leader_election_master_status{job="capi-sync"} == 1
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: Nobody holds Lease {{ $labels.name }}, so its Clusters are not served.
    - alert: CapiSyncClusterUnreachable
      expr: >-
        max by (cluster) (capi_sync_cluster_connected) == 0
        unless on (cluster) capi_sync_cluster_pending == 1
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Cluster {{ $labels.cluster }} cannot be reached.
    - alert: CapiSyncNodesOutOfSync
      expr: max by (cluster) (capi_sync_nodes_out_of_sync) > 0
      for: 1h
      labels: {severity: warning}
      annotations:
        summary: '{{ $value }} Nodes of {{ $labels.cluster }} have changes that are not written.'
    - alert: CapiSyncChangeHeld
      expr: max by (change, source) (capi_sync_change_held) > 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: >-
          A change of {{ $labels.source }} is held, and no more Nodes get it.
          To see it and decide, run: capi-sync approve {{ $labels.change }}
    - alert: CapiSyncPaused
      expr: max by (object) (capi_sync_paused) > 0
      for: 30m
      labels: {severity: warning}
      annotations:
        summary: >-
          {{ $labels.object }} is paused, so the Nodes that it covers are not kept right.
          To see how to go on, run: capi-sync status
    - alert: CapiSyncBudgetsUnreadable
      expr: max(capi_sync_budgets_unreadable) > 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: NodeChangeBudgets cannot be read, so no disruptive change goes through.
    - alert: CapiSyncConflicts
      expr: max by (cluster) (capi_sync_conflicts) > 0
      for: 30m
      labels: {severity: warning}
      annotations:
        summary: '{{ $labels.cluster }} has {{ $value }} conflicts.'
    - alert: CapiSyncRejectedKeys
      expr: max by (cluster) (capi_sync_rejected_keys) > 0
      for: 30m
      labels: {severity: warning}
      annotations:
        summary: '{{ $value }} keys in {{ $labels.cluster }} have no valid value.'
    - alert: CapiSyncStaleKeys
      expr: max by (cluster) (capi_sync_stale_keys) > 0
      for: 6h
      labels: {severity: info}
      annotations:
        summary: '{{ $value }} keys in {{ $labels.cluster }} have lost their source.'
    - alert: CapiSyncWatchSilent
      expr: max by (cluster, resource) (capi_sync_watch_age_seconds) > 900
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: The watch of {{ $labels.resource }} in {{ or $labels.cluster "the management cluster" }} is silent.
    - alert: CapiSyncReconcileErrors
      expr: >-
        sum by (controller) (rate(controller_runtime_reconcile_errors_total{job="capi-sync"}[10m]))
        / sum by (controller) (rate(controller_runtime_reconcile_total{job="capi-sync"}[10m])) > 0.1
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Over a tenth of the reconciles of {{ $labels.controller }} fail.
    - alert: CapiSyncCollectorFailing
      expr: sum by (cluster, kind) (increase(capi_sync_gc_failures_total[15m])) > 0
      for: 30m
      labels: {severity: warning}
      annotations:
        summary: The collector fails on {{ $labels.kind }} in {{ $labels.cluster }}.
    - alert: CapiSyncCertificateExpiring
      expr: min(capi_sync_webhook_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: The webhook's certificate ends within a week.
    - alert: CapiSyncFlowControlViolation
      expr: max by (kind, name, rule) (capi_sync_apf_violations{severity="error"}) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: '{{ $labels.kind }} {{ $labels.name }} breaks the guardrail {{ $labels.rule }}.'
