rule_files: [../../charts/capi-sync/files/alerts.yaml]
tests:
- name: a shard whose Pods are gone has no leader, and a standby is no fault
  interval: 1m
  input_series:
  - {series: 'capi_sync_build_info{job="capi-sync"}', values: 1x30}
  - {series: 'leader_election_master_status{job="capi-sync",name="capi-sync",pod="a"}', values: 1x30}
  - {series: 'leader_election_master_status{job="capi-sync",name="capi-sync",pod="b"}', values: 0x30}
  - {series: 'leader_election_master_status{job="capi-sync",name="capi-sync-shard-eu"}', values: 1x5 stale}
  - {series: 'leader_election_master_status{job="other",name="other"}', values: 0x30}
  alert_rule_test:
  - {eval_time: 20m, alertname: CapiSyncDown}
  - {eval_time: 8m, alertname: CapiSyncNoLeader}
  - eval_time: 20m
    alertname: CapiSyncNoLeader
    exp_alerts:
    - exp_labels: {name: capi-sync-shard-eu, severity: critical}
      exp_annotations: {summary: "Nobody holds Lease capi-sync-shard-eu, so its Clusters are not served."}
- name: nothing is scraped
  interval: 1m
  alert_rule_test:
  - eval_time: 10m
    alertname: CapiSyncDown
    exp_alerts:
    - exp_labels: {job: capi-sync, severity: critical}
      exp_annotations: {summary: No capi-sync process is being scraped.}
- name: a hold is summed over shards, and a short outage is not reported
  interval: 1m
  input_series:
  - {series: 'capi_sync_held_nodes{policy="ml/gpu",pod="a"}', values: 3x30}
  - {series: 'capi_sync_held_nodes{policy="ml/gpu",pod="b"}', values: 4x30}
  - {series: 'capi_sync_cluster_connected{cluster="ml/eu"}', values: 0x10 1x20}
  - {series: 'capi_sync_cluster_connected{cluster="ml/us"}', values: 0x30}
  alert_rule_test:
  - eval_time: 10m
    alertname: CapiSyncChangeHeld
    exp_alerts:
    - exp_labels: {policy: ml/gpu, severity: warning}
      exp_annotations: {summary: Policy ml/gpu waits for approval to disrupt 7 Nodes.}
  - eval_time: 20m
    alertname: CapiSyncClusterUnreachable
    exp_alerts:
    - exp_labels: {cluster: ml/us, severity: warning}
      exp_annotations: {summary: Cluster ml/us cannot be reached.}
- name: a process without a certificate has none that expires
  interval: 1m
  input_series:
  - {series: capi_sync_webhook_certificate_expiry_timestamp_seconds, values: 0x30}
  alert_rule_test:
  - {eval_time: 20m, alertname: CapiSyncCertificateExpiring}
- name: a Cluster that is still being created is not unreachable
  interval: 1m
  input_series:
  - {series: 'capi_sync_cluster_connected{cluster="fleet/new"}', values: 0x30}
  - {series: 'capi_sync_cluster_pending{cluster="fleet/new"}', values: 1x30}
  - {series: 'capi_sync_cluster_connected{cluster="fleet/down"}', values: 0x30}
  - {series: 'capi_sync_cluster_pending{cluster="fleet/down"}', values: 0x30}
  alert_rule_test:
  - eval_time: 20m
    alertname: CapiSyncClusterUnreachable
    exp_alerts:
    - exp_labels: {cluster: fleet/down, severity: warning}
      exp_annotations: {summary: Cluster fleet/down cannot be reached.}
- name: a budget's hold is summed over shards, and one that is approved soon is not reported
  interval: 1m
  input_series:
  - {series: 'capi_sync_budget_held_nodes{budget="ops/prod",pod="a"}', values: 100x30}
  - {series: 'capi_sync_budget_held_nodes{budget="ops/prod",pod="b"}', values: 40x30}
  - {series: 'capi_sync_budget_held_nodes{budget="ops/test",pod="a"}', values: 0x6 9x3 0x20}
  alert_rule_test:
  - {eval_time: 4m, alertname: CapiSyncBudgetHeld}
  - eval_time: 10m
    alertname: CapiSyncBudgetHeld
    exp_alerts:
    - exp_labels: {budget: ops/prod, severity: warning}
      exp_annotations: {summary: Budget ops/prod holds a change that would disrupt 140 Nodes.}
- name: one process that cannot read budgets is reported, but not while it starts
  interval: 1m
  input_series:
  - {series: 'capi_sync_budgets_unreadable{pod="a"}', values: 1 0x30}
  - {series: 'capi_sync_budgets_unreadable{pod="b"}', values: 0x9 1x10 0x10}
  alert_rule_test:
  - {eval_time: 0m, alertname: CapiSyncBudgetsUnreadable}
  - {eval_time: 12m, alertname: CapiSyncBudgetsUnreadable}
  - eval_time: 18m
    alertname: CapiSyncBudgetsUnreadable
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: "NodeChangeBudgets cannot be read, so no disruptive change goes through."}
  - {eval_time: 25m, alertname: CapiSyncBudgetsUnreadable}
