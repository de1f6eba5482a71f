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
- name: a short outage is not reported
  interval: 1m
  input_series:
  - {series: 'capi_sync_cluster_connected{cluster="ml/eu"}', values: 0x10 1x20}
  - {series: 'capi_sync_cluster_connected{cluster="ml/us"}', values: 0x30}
  alert_rule_test:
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
- name: a held change fires one alert, and one that is approved soon fires none
  interval: 1m
  input_series:
  - {series: 'capi_sync_change_held{change="gpu-7f3a9",source="NodeLabelPolicy/ml/gpu",pod="a"}', values: 1x30}
  - {series: 'capi_sync_change_held{change="gpu-7f3a9",source="NodeLabelPolicy/ml/gpu",pod="b"}', values: 1x30}
  - {series: 'capi_sync_change_held{change="rack-02c1e",source="NodeLabelPolicy/ml/rack",pod="a"}', values: _x6 1x3 stale}
  - {series: 'capi_sync_paused{object="NodeChangeBudget/capi-sync-system/workloads"}', values: 1x40}
  alert_rule_test:
  - {eval_time: 4m, alertname: CapiSyncChangeHeld}
  - eval_time: 10m
    alertname: CapiSyncChangeHeld
    exp_alerts:
    - exp_labels: {change: gpu-7f3a9, source: NodeLabelPolicy/ml/gpu, severity: warning}
      exp_annotations:
        summary: "A change of NodeLabelPolicy/ml/gpu is held, and no more Nodes get it. To see it and decide, run: capi-sync approve gpu-7f3a9"
  - {eval_time: 20m, alertname: CapiSyncPaused}
  - eval_time: 35m
    alertname: CapiSyncPaused
    exp_alerts:
    - exp_labels: {object: NodeChangeBudget/capi-sync-system/workloads, severity: warning}
      exp_annotations:
        summary: "NodeChangeBudget/capi-sync-system/workloads is paused, so the Nodes that it covers are not kept right. To see how to go on, run: capi-sync status"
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
