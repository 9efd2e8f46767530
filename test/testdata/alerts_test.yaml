# Cases for "promtool test rules". Samples are a minute apart.
rule_files: [../../config/chart/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'spillway_build_info', values: 1x5 stale}
    alert_rule_test:
      - {alertname: SpillwayDown, eval_time: 7m}
      - alertname: SpillwayDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No Spillway replica answers. Nothing spills, and in enforce mode preemption-capable pods are refused."}
  - interval: 1m
    input_series:
      - {series: 'spillway_leader{pod="a"}', values: 0x20}
      - {series: 'spillway_leader{pod="b"}', values: 1x9 0x10}
    alert_rule_test:
      - {alertname: SpillwayNoLeader, eval_time: 14m}
      - alertname: SpillwayNoLeader
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No replica holds the lease, so unschedulable pods are not rescued."}
  - interval: 1m
    input_series:
      - {series: 'spillway_decides_caps{pod="a"}', values: 0x10}
      - {series: 'spillway_decides_caps{pod="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: SpillwayLeaderUnreachable, eval_time: 4m}
      - alertname: SpillwayLeaderUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, pod: a}
            exp_annotations: {summary: "a cannot pass reviews to the leader. Capped pods fail scheduling, and may preempt, before they spill."}
  - interval: 1m
    input_series:
      - {series: 'spillway_view_stale{pod="a"}', values: 1x10}
      - {series: 'spillway_view_stale{pod="b"}', values: 0x10}
    alert_rule_test:
      - {alertname: SpillwayViewStale, eval_time: 1m}
      - alertname: SpillwayViewStale
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, pod: a}
            exp_annotations: {summary: "a is cut off from the API server and has stopped spilling."}
  - interval: 1m
    input_series:
      - {series: 'spillway_settings_valid{pod="a"}', values: 0x10}
      - {series: 'spillway_settings_valid{pod="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: SpillwayBadSettings, eval_time: 4m}
      - alertname: SpillwayBadSettings
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, pod: a}
            exp_annotations: {summary: "a runs on its last good settings. A replica that restarts will not come up."}
  - interval: 1m
    input_series:
      - {series: 'spillway_certificate_expiry_timestamp_seconds{pod="a"}', values: 87600x30}
      - {series: 'spillway_certificate_expiry_timestamp_seconds{pod="b"}', values: 691200x30}
    alert_rule_test:
      - {alertname: SpillwayCertificateExpiring, eval_time: 14m}
      - alertname: SpillwayCertificateExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pod: a}
            exp_annotations: {summary: "The certificate of a expires in 1d 0h 0m 0s."}
  - interval: 1m
    input_series:
      - {series: 'spillway_admission_duration_seconds_bucket{webhook="spill", le="0.1"}', values: 0+10x20 200x20}
      - {series: 'spillway_admission_duration_seconds_bucket{webhook="spill", le="1"}', values: 0+10x20 200x20}
      - {series: 'spillway_admission_duration_seconds_bucket{webhook="spill", le="+Inf"}', values: 0+10x40}
    alert_rule_test:
      - {alertname: SpillwaySlowAdmission, eval_time: 20m}
      - alertname: SpillwaySlowAdmission
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, webhook: spill}
            exp_annotations: {summary: "The spill webhook takes 1s at the 99th percentile."}
  - interval: 1m
    input_series:
      - {series: 'spillway_admission_errors_total{webhook="spill", cause="overloaded"}', values: 0+1x20}
      - {series: 'spillway_admission_errors_total{webhook="spill", cause="malformed"}', values: 0 1x20}
    alert_rule_test:
      - {alertname: SpillwayAdmissionErrors, eval_time: 9m}
      - alertname: SpillwayAdmissionErrors
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, webhook: spill, cause: overloaded}
            exp_annotations: {summary: "The spill webhook keeps turning requests away: overloaded."}
  - interval: 1m
    input_series:
      - {series: 'spillway_priority_refusals_total{mode="enforce", reason="NoGrant"}', values: 0+1x40}
      - {series: 'spillway_priority_refusals_total{mode="warn", reason="OverGrant"}', values: 0+1x40}
    alert_rule_test:
      - {alertname: SpillwayPriorityRefusals, eval_time: 29m}
      - alertname: SpillwayPriorityRefusals
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: info, reason: NoGrant}
            exp_annotations: {summary: "The priority guard keeps refusing pods: NoGrant."}
  - interval: 1m
    input_series:
      - {series: 'spillway_guard_actions_total{guard="replicaSets", action="refused"}', values: 0 3x10 9 15 19x40}
    alert_rule_test:
      - {alertname: SpillwayReplicaSetsRefused, eval_time: 10m}
      - alertname: SpillwayReplicaSetsRefused
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A webhook changes the templates of ReplicaSets, so a Deployment cannot roll out."}
  - interval: 1m
    input_series:
      - {series: 'spillway_target_resting{target="aci"}', values: 1x10}
      - {series: 'spillway_target_resting{target="liqo"}', values: 0x10}
    alert_rule_test:
      - {alertname: SpillwayTargetResting, eval_time: 4m}
      - alertname: SpillwayTargetResting
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, target: aci}
            exp_annotations: {summary: "Pods of several namespaces fail on aci, which takes no more for now."}
  - interval: 1m
    input_series:
      - {series: 'spillway_staying_pods{reason="NoRealRoom"}', values: 5x30}
      - {series: 'spillway_staying_pods{reason="ShadowRefused"}', values: 0x10 2x20}
    alert_rule_test:
      - {alertname: SpillwayShadowsRefused, eval_time: 20m}
      - alertname: SpillwayShadowsRefused
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Shadows cannot be created, so no real node is added for spilled pods."}
  - interval: 1m
    input_series:
      - {series: 'spillway_oldest_spill_age_seconds', values: 86100+60x10}
    alert_rule_test:
      - {alertname: SpillwayLongSpill, eval_time: 4m}
      - alertname: SpillwayLongSpill
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations: {summary: "A pod has been on a virtual node for over a day. A real node may cost less."}
  - interval: 1m
    input_series:
      - {series: 'spillway_grant_table_errors_total', values: 0x5 1x25 5+4x20}
    alert_rule_test:
      - {alertname: SpillwayGrantTableStale, eval_time: 20m}
      - alertname: SpillwayGrantTableStale
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The table of grants cannot be written. In an outage new grants would not work, and revoked ones would."}
  - interval: 1m
    input_series:
      - {series: 'spillway_leader{instance="a"}', values: 1x60}
      - {series: 'spillway_leader{instance="b"}', values: 0x60}
      # The node restarts, and later stays down. The follower misses that, and has yet to see the other target's node.
      - {series: 'spillway_target_ready_nodes{instance="a", target="aci"}', values: 1x4 0x7 1x6 0x40}
      - {series: 'spillway_target_ready_nodes{instance="b", target="aci"}', values: 1x60}
      - {series: 'spillway_target_ready_nodes{instance="a", target="other"}', values: 1x60}
      - {series: 'spillway_target_ready_nodes{instance="b", target="other"}', values: 0x60}
    alert_rule_test:
      - {alertname: SpillwayTargetNotReady, eval_time: 12m}
      - {alertname: SpillwayTargetNotReady, eval_time: 29m}
      - alertname: SpillwayTargetNotReady
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, target: aci}
            exp_annotations: {summary: "The target aci has no ready node, so no pod can spill to it."}
  - interval: 1m
    input_series:
      # The lead changes hands while the cap is full.
      - {series: 'spillway_leader{instance="a"}', values: 1x39 0x20}
      - {series: 'spillway_leader{instance="b"}', values: 0x39 1x20}
      # A short peak, and then a lasting one.
      - {series: 'spillway_cap_fill_ratio{instance="a", kind="Namespace", name="shop"}', values: 0x4 1x9 0.5x14 0.9x30}
      - {series: 'spillway_cap_fill_ratio{instance="b", kind="Namespace", name="shop"}', values: 1x39 0.9x20}
      - {series: 'spillway_cap_fill_ratio{instance="a", kind="Target", name="aci"}', values: 0.89x60}
      - {series: 'spillway_cap_fill_ratio{instance="b", kind="Target", name="aci"}', values: 0.89x60}
    alert_rule_test:
      - {alertname: SpillwayCapNearlyReached, eval_time: 14m}
      - {alertname: SpillwayCapNearlyReached, eval_time: 44m}
      - alertname: SpillwayCapNearlyReached
        eval_time: 46m
        exp_alerts:
          - exp_labels: {severity: warning, kind: Namespace, name: shop}
            exp_annotations: {summary: "Namespace shop uses 90% of its cap. Pods that would exceed the cap stay pending."}
  - interval: 1m
    input_series:
      - {series: 'spillway_leader{instance="a"}', values: 1x60}
      - {series: 'spillway_leader{instance="b"}', values: 0x60}
      - {series: 'spillway_oldest_hold_age_seconds{instance="a", reason="CapReached"}', values: 0+60x60}
      # Short holds that overlap; an old pod that is held for a moment; and what a former leader has left.
      - {series: 'spillway_oldest_hold_age_seconds{instance="a", reason="TargetFull"}', values: 120x60}
      - {series: 'spillway_oldest_hold_age_seconds{instance="a", reason="ProviderFailing"}', values: 0x16 7200x3 0x40}
      - {series: 'spillway_oldest_hold_age_seconds{instance="b", reason="Unsupported"}', values: 3600x60}
    alert_rule_test:
      - {alertname: SpillwayPodsHeld, eval_time: 20m}
      - alertname: SpillwayPodsHeld
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, reason: CapReached}
            exp_annotations: {summary: "A pod has been pending for 22m 0s, and cannot spill: CapReached."}
  # No virtual node, or only caps of 0. TestSimWhatTheAlertsRead shows that the replicas then report this.
  - interval: 1m
    input_series:
      - {series: 'spillway_leader{instance="a"}', values: 1x60}
      - {series: 'spillway_held_pods{instance="a", reason="NoVirtualNode"}', values: 3x60}
      - {series: 'spillway_oldest_hold_age_seconds{instance="a", reason="NoVirtualNode"}', values: 0x60}
    alert_rule_test:
      - {alertname: SpillwayTargetNotReady, eval_time: 60m}
      - {alertname: SpillwayCapNearlyReached, eval_time: 60m}
      - {alertname: SpillwayPodsHeld, eval_time: 60m}
