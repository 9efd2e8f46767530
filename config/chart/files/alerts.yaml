# A Prometheus rule file. docs/runbook.md has a section for each alert.
groups:
  - name: spillway
    rules:
      - alert: SpillwayDown
        expr: absent(spillway_build_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Spillway replica answers. Nothing spills, and in enforce mode preemption-capable pods are refused.
      - alert: SpillwayNoLeader
        expr: max(spillway_leader) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica holds the lease, so unschedulable pods are not rescued.
      - alert: SpillwayLeaderUnreachable
        expr: spillway_decides_caps == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} cannot pass reviews to the leader. Capped pods fail scheduling, and may preempt, before they spill."
      - alert: SpillwayViewStale
        expr: spillway_view_stale == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} is cut off from the API server and has stopped spilling."
      - alert: SpillwayBadSettings
        expr: spillway_settings_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} runs on its last good settings. A replica that restarts will not come up."
      - alert: SpillwayCertificateExpiring
        expr: spillway_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.pod }} expires in {{ $value | humanizeDuration }}."
      - alert: SpillwaySlowAdmission
        expr: histogram_quantile(0.99, sum by (le, webhook) (rate(spillway_admission_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.webhook }} webhook takes {{ $value | humanizeDuration }} at the 99th percentile."
      - alert: SpillwayAdmissionErrors
        expr: sum by (webhook, cause) (rate(spillway_admission_errors_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.webhook }} webhook keeps turning requests away: {{ $labels.cause }}."
      - alert: SpillwayPriorityRefusals
        expr: sum by (reason) (rate(spillway_priority_refusals_total{mode="enforce"}[20m])) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The priority guard keeps refusing pods: {{ $labels.reason }}."
      - alert: SpillwayGrantTableStale
        expr: sum(increase(spillway_grant_table_errors_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The table of grants cannot be written. In an outage new grants would not work, and revoked ones would.
      - alert: SpillwayReplicaSetsRefused
        # A stuck Deployment is refused 16 times in 3 minutes, and then its controller gives up. Rapid edits cause a few.
        expr: max_over_time(sum(increase(spillway_guard_actions_total{guard="replicaSets", action="refused"}[5m]))[1h:1m]) > 10
        labels: {severity: warning}
        annotations:
          summary: A webhook changes the templates of ReplicaSets, so a Deployment cannot roll out.
      - alert: SpillwayTargetResting
        expr: max by (target) (spillway_target_resting) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pods of several namespaces fail on {{ $labels.target }}, which takes no more for now."
      # These three read the leader alone: a follower that has just started, or is cut off, has other figures.
      - alert: SpillwayTargetNotReady
        # A target has this gauge only if the settings list it or it has a node, so a cluster may have no virtual node.
        expr: max by (target) (spillway_target_ready_nodes and on (instance) spillway_leader == 1) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The target {{ $labels.target }} has no ready node, so no pod can spill to it."
      - alert: SpillwayCapNearlyReached
        # A limit of 0 has no fill, so a namespace that is closed on purpose does not alert.
        expr: max by (kind, name) (spillway_cap_fill_ratio and on (instance) spillway_leader == 1) >= 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.name }} uses {{ $value | humanizePercentage }} of its cap. Pods that would exceed the cap stay pending."
      - alert: SpillwayPodsHeld
        # The age leaves out pods that are not meant to spill: under a limit of 0, or with no virtual node at all.
        expr: max by (reason) (spillway_oldest_hold_age_seconds and on (instance) spillway_leader == 1) > 15 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A pod has been pending for {{ $value | humanizeDuration }}, and cannot spill: {{ $labels.reason }}."
      - alert: SpillwayShadowsRefused
        expr: max(spillway_staying_pods{reason="ShadowRefused"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Shadows cannot be created, so no real node is added for spilled pods.
      - alert: SpillwayLongSpill
        expr: max(spillway_oldest_spill_age_seconds) > 86400
        labels: {severity: info}
        annotations:
          summary: A pod has been on a virtual node for over a day. A real node may cost less.
