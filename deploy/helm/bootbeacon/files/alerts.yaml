# Prometheus rules for bootbeacon. An installation is told from another by `namespace` and `job`, so
# no rule depends on what the job is called. Each alert has a runbook in docs/alerts.md.
groups:
  - name: bootbeacon.fleet
    rules:
      # It has no `reason` label, so that an outage is one page however its symptoms shift. The
      # second half sees guests that fail in silence, and so give no verdict to count.
      - alert: BootbeaconFleetWideFailure
        expr: |
          max by (namespace, job) (
            sum by (namespace, job, reason) (increase(bootbeacon_verdicts_total{verdict="failed"}[30m]))
          ) >= 25
          or
          max by (namespace, job) (bootbeacon_clusters_failing)
            - max by (namespace, job) (bootbeacon_clusters_failing offset 1h) >= 3
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: New Machines are failing to bootstrap across the fleet.
          description: >-
            {{ with printf "topk(1, sum by (reason) (increase(bootbeacon_verdicts_total{verdict='failed', namespace='%s', job='%s'}[1h]))) > 0" $labels.namespace $labels.job | query -}}
            The commonest cause in the last hour is {{ . | first | label "reason" }}.
            {{- else -}}
            No guest has reported a failure, so they may have no way to the bus.
            {{- end }}
          runbook: docs/alerts.md#bootbeaconfleetwidefailure

      # Every replica has the same incidents. Failures that come one at a time are routine, and heal
      # by themselves.
      - alert: BootbeaconIncident
        expr: |
          max by (namespace, job, incident, reason, cause) (
            bootbeacon_incident_failed_machines >= 3
            and max_over_time(bootbeacon_incident_failing_machines[30m]) >= 2
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Machines are failing to bootstrap with {{ or $labels.cause $labels.reason }}."
          description: >-
            Machines failed so far: {{ $value }}.
            `bootbeacon incidents {{ $labels.incident }}` says where, and what they share.
          runbook: docs/alerts.md#bootbeaconincident

      # For the holds that BootbeaconIncident does not already report.
      - alert: BootbeaconMachinesNotRecovering
        expr: |
          sum by (namespace, job) (bootbeacon_held_machines{reason!~"Kept|Paused|SlowBoot"}) > 0
          unless on (namespace, job)
          sum by (namespace, job) (bootbeacon_held_machines{reason!~"Kept|Paused|SlowBoot"})
          <= sum by (namespace, job) (
            max by (namespace, job, incident) (
              bootbeacon_incident_held_machines and bootbeacon_incident_failed_machines >= 3
              and max_over_time(bootbeacon_incident_failing_machines[30m]) >= 2
            )
          )
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: Failed Machines have been held for two hours.
          description: "Machines held: {{ $value }}. Their replacements do not seem to join."
          runbook: docs/alerts.md#bootbeaconmachinesnotrecovering

      - alert: BootbeaconReplacementStopped
        expr: |
          sum by (namespace, job, reason) (
            bootbeacon_held_machines{reason=~"MaxRoundsReached|ReleaseStalled|BlockedByHealthCheck|OwnerWillNotRemediate"}
          ) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Failed Machines will not be replaced until someone acts.
          description: "Machines held with {{ $labels.reason }}: {{ $value }}."
          runbook: docs/alerts.md#bootbeaconreplacementstopped

      - alert: BootbeaconSiteBudgetSpent
        expr: |
          sum by (namespace, job) (bootbeacon_held_machines{reason="SiteBudgetSpent"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The site's replacement budget is spent.
          description: "Machines that wait for a token: {{ $value }}."
          runbook: docs/alerts.md#bootbeaconsitebudgetspent

      # One or two are a person's doing, or workers that waited long for their control plane.
      - alert: BootbeaconBypassed
        expr: |
          sum by (namespace, job) (increase(bootbeacon_machines_deleted_before_join_total[1h])) >= 3
        labels:
          severity: warning
        annotations:
          summary: Machines are replaced before they join, and bootbeacon is not rationing it.
          description: 'Machines removed with no release in the last hour: {{ printf "%.0f" $value }}.'
          runbook: docs/alerts.md#bootbeaconbypassed

      - alert: BootbeaconClustersUnprotected
        expr: |
          max by (namespace, job, reason) (bootbeacon_unprotected_clusters) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: New Machines of enrolled clusters may not be diagnosed or held.
          description: "Clusters with {{ $labels.reason }}: {{ $value }}."
          runbook: docs/alerts.md#bootbeaconclustersunprotected

  - name: bootbeacon.consumer
    rules:
      # The subquery remembers the last total, and not each former pod's.
      - alert: BootbeaconHoldsUnattended
        expr: |
          last_over_time((sum by (namespace, job) (bootbeacon_held_machines))[1d:1m]) > 0
          unless on (namespace, job) bootbeacon_held_machines
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Machines are held, and no controller is running to release them.
          description: "Machines held when it was last seen: {{ $value }}. Nothing will replace them."
          runbook: docs/alerts.md#bootbeaconholdsunattended

      - alert: BootbeaconConsumerDown
        expr: |
          max by (namespace, job) (last_over_time(bootbeacon_leader[1d]))
          unless on (namespace, job) bootbeacon_leader == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: No consumer is leading.
          description: Machines get no diagnosis, and MachineHealthCheck replaces them without a budget.
          runbook: docs/alerts.md#bootbeaconconsumerdown

      - alert: BootbeaconBusUnreachable
        expr: |
          min by (namespace, job, site) (bootbeacon_bus_health{state="unreachable"}) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: No replica of the consumer can reach the bus.
          description: "The reports of site {{ $labels.site }} wait on the broker or on their guests."
          runbook: docs/alerts.md#bootbeaconbusunreachable

      - alert: BootbeaconFallingBehind
        expr: |
          max by (namespace, job, site) (bootbeacon_bus_lag_seconds) > 120
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Reports are waiting on the bus.
          description: "Site {{ $labels.site }} is {{ $value | humanizeDuration }} behind."
          runbook: docs/alerts.md#bootbeaconfallingbehind

      - alert: BootbeaconMessagesRejected
        expr: |
          sum by (namespace, job, cause) (increase(bootbeacon_rejections_total[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: The consumer is rejecting messages.
          description: "The cause is {{ $labels.cause }}. A guest whose reports are rejected counts as silent."
          runbook: docs/alerts.md#bootbeaconmessagesrejected

      # The consumer trims at 80%, so to stay above 90% means that it cannot.
      - alert: BootbeaconStreamNearlyFull
        expr: |
          max by (namespace, job) (bootbeacon_stream_bytes / bootbeacon_stream_max_bytes) > 0.9
          or
          max by (namespace, job) (bootbeacon_stream_quota_used_ratio) > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The stream will soon refuse reports.
          description: "Its size, or one cluster's quota, is {{ $value | humanizePercentage }} used."
          runbook: docs/alerts.md#bootbeaconstreamnearlyfull

      # Removed rejections are left out, because BootbeaconMessagesRejected reports their flood.
      - alert: BootbeaconJournalGap
        expr: |
          max by (namespace, job, reason) (bootbeacon_journal_recent_gaps{reason!~"RejectionsOverQuota"}) > 0
        labels:
          severity: warning
        annotations:
          summary: The journal lacks some reports.
          description: "Gaps with the reason {{ $labels.reason }} in the last day: {{ $value }}."
          runbook: docs/alerts.md#bootbeaconjournalgap

      - alert: BootbeaconJournalDamaged
        expr: |
          max by (namespace, job) (bootbeacon_journal_recent_damaged_rows) > 0
        labels:
          severity: warning
        annotations:
          summary: The consumer found damaged rows in the journal.
          description: "Rows set aside in the last day: {{ $value }}."
          runbook: docs/alerts.md#bootbeaconjournaldamaged

      - alert: BootbeaconJournalNearlyFull
        expr: |
          max by (namespace, job) (bootbeacon_journal_quota_used_ratio) > 0.75
          or
          max by (namespace, job) (bootbeacon_journal_cluster_quota_used_ratio) > 0.75
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The journal will soon remove events to make room.
          description: "Its quota, or one cluster's, is {{ $value | humanizePercentage }} used."
          runbook: docs/alerts.md#bootbeaconjournalnearlyfull

      # The chart's volume is three times the quota, so this is 75% of the volume.
      - alert: BootbeaconJournalLarge
        expr: |
          max by (namespace, job) (bootbeacon_journal_bytes)
          > 2.25 * max by (namespace, job) (bootbeacon_journal_quota_bytes)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The journal is larger than its quota accounts for, and may fill its disk.
          description: "It takes {{ $value | humanize1024 }}B."
          runbook: docs/alerts.md#bootbeaconjournallarge
