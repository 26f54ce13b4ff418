# Unit tests of the alert rules, for `promtool test rules`. tests/e2e/alerts.rs runs them.
rule_files: [../../deploy/helm/bootbeacon/files/alerts.yaml]

tests:
  - name: an outage with two symptoms, two replicas and many clusters is one page
    interval: 1m
    input_series:
      - {series: 'bootbeacon_verdicts_total{job="b",pod="0",verdict="failed",reason="DnsFailure"}', values: 0x60 0+1x30}
      - {series: 'bootbeacon_verdicts_total{job="b",pod="1",verdict="failed",reason="DnsFailure"}', values: 0x60 0+1x30}
      - {series: 'bootbeacon_verdicts_total{job="b",pod="0",verdict="failed",reason="TimedOut"}', values: 0x60 0+1x30}
      - {series: 'bootbeacon_verdicts_total{job="other",verdict="failed",reason="DiskFull"}', values: 0x88 900 900 900}
      - {series: 'bootbeacon_clusters_failing{job="b",pod="0"}', values: 0x70 12x20}
    alert_rule_test:
      - {alertname: BootbeaconFleetWideFailure, eval_time: 70m}
      - alertname: BootbeaconFleetWideFailure
        eval_time: 90m
        exp_alerts:
          - exp_labels: {job: b, severity: critical}
            exp_annotations:
              summary: New Machines are failing to bootstrap across the fleet.
              description: The commonest cause in the last hour is DnsFailure.
              runbook: docs/alerts.md#bootbeaconfleetwidefailure

  - name: guests that fail in silence are a page too
    interval: 1m
    input_series:
      - {series: 'bootbeacon_verdicts_total{job="b",verdict="failed",reason="DnsFailure"}', values: 0x90}
      - {series: 'bootbeacon_clusters_failing{job="b"}', values: 1x70 4x20}
    alert_rule_test:
      - alertname: BootbeaconFleetWideFailure
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: b, severity: critical}
            exp_annotations:
              summary: New Machines are failing to bootstrap across the fleet.
              description: No guest has reported a failure, so they may have no way to the bus.
              runbook: docs/alerts.md#bootbeaconfleetwidefailure

  - name: one bad pool, old troubles and a restart page nobody
    interval: 1m
    input_series:
      - {series: 'bootbeacon_verdicts_total{job="b",verdict="failed",reason="TokenInvalid"}', values: 0x60 10x5 20x60}
      - {series: 'bootbeacon_verdicts_total{job="b",verdict="succeeded"}', values: 0+9x127}
      - {series: 'bootbeacon_clusters_failing{job="b"}', values: 5x19 0 5x40 6x65}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 2h}

  - name: a consumer that goes while it holds Machines is a page
    interval: 1m
    input_series:
      - {series: 'bootbeacon_leader{job="b"}', values: 1x10 stale}
      - {series: 'bootbeacon_held_machines{job="b",reason="Backoff"}', values: 3x10 stale}
    alert_rule_test:
      - {alertname: BootbeaconHoldsUnattended, eval_time: 15m}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 3h
        exp_samples:
          - {labels: 'ALERTS{alertname="BootbeaconHoldsUnattended",alertstate="firing",job="b",severity="critical"}', value: 1}
          - {labels: 'ALERTS{alertname="BootbeaconConsumerDown",alertstate="firing",job="b",severity="warning"}', value: 1}

  - name: one that goes with none is a warning, whatever an earlier pod held
    interval: 1m
    input_series:
      - {series: 'bootbeacon_leader{job="b",pod="old"}', values: 1x10 stale}
      - {series: 'bootbeacon_held_machines{job="b",pod="old",reason="Backoff"}', values: 3x10 stale}
      - {series: 'bootbeacon_leader{job="b",pod="new"}', values: _x12 1x20 0x30}
      - {series: 'bootbeacon_held_machines{job="b",pod="new",reason="Backoff"}', values: _x12 0x20 stale}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 1h
        exp_samples:
          - {labels: 'ALERTS{alertname="BootbeaconConsumerDown",alertstate="firing",job="b",severity="warning"}', value: 1}

  - name: holds warn when they need a person, and not when a person asked for them
    interval: 1m
    input_series:
      - {series: 'bootbeacon_held_machines{job="kept",reason="Kept"}', values: 1x130}
      - {series: 'bootbeacon_held_machines{job="pulling",reason="SlowBoot"}', values: 1x130}
      - {series: 'bootbeacon_held_machines{job="slow",reason="Backoff"}', values: 2x60 0x70}
      - {series: 'bootbeacon_held_machines{job="slow",reason="ReplacementBooting"}', values: 0x60 2x70}
      - {series: 'bootbeacon_held_machines{job="stopped",reason="MaxRoundsReached"}', values: 0x100 1x30}
      - {series: 'bootbeacon_held_machines{job="poor",reason="SiteBudgetSpent"}', values: 0x80 7x50}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 105m}
      - expr: count by (alertname, job, reason) (ALERTS{alertstate="firing"})
        eval_time: 125m
        exp_samples:
          - {labels: '{alertname="BootbeaconMachinesNotRecovering",job="slow"}', value: 1}
          - {labels: '{alertname="BootbeaconReplacementStopped",job="stopped",reason="MaxRoundsReached"}', value: 1}
          - {labels: '{alertname="BootbeaconSiteBudgetSpent",job="poor"}', value: 1}

  - name: an incident is one alert however many pools and replicas have it, and ends with it
    interval: 1m
    input_series:
      - {series: 'bootbeacon_incident_failed_machines{job="b",pod="0",incident="a1",reason="DnsFailure",cause="NameNotFound"}', values: 40x150 stale}
      - {series: 'bootbeacon_incident_failed_machines{job="b",pod="1",incident="a1",reason="DnsFailure",cause="NameNotFound"}', values: 39x150 stale}
      - {series: 'bootbeacon_incident_held_machines{job="b",pod="0",incident="a1",reason="DnsFailure",cause="NameNotFound"}', values: 30x150 stale}
      - {series: 'bootbeacon_incident_failing_machines{job="b",pod="0",incident="a1",reason="DnsFailure",cause="NameNotFound"}', values: 30x150 stale}
      # Many failures, but only ever one at a time.
      - {series: 'bootbeacon_incident_failed_machines{job="b",pod="0",incident="c3",reason="NoReport"}', values: 9x160}
      - {series: 'bootbeacon_incident_failing_machines{job="b",pod="0",incident="c3",reason="NoReport"}', values: 1x160}
      - {series: 'bootbeacon_incident_failing_machines{job="b",pod="0",incident="b2",reason="DiskFull"}', values: 2x160}
      - {series: 'bootbeacon_incident_failed_machines{job="b",pod="0",incident="b2",reason="DiskFull"}', values: 2x160}
      - {series: 'bootbeacon_held_machines{job="b",pod="0",reason="Backoff"}', values: 30x150 0x10}
    alert_rule_test:
      - {alertname: BootbeaconIncident, eval_time: 4m}
      - alertname: BootbeaconIncident
        eval_time: 140m
        exp_alerts:
          - exp_labels: {job: b, incident: a1, reason: DnsFailure, cause: NameNotFound, severity: warning}
            exp_annotations:
              summary: Machines are failing to bootstrap with NameNotFound.
              description: "Machines failed so far: 40. `bootbeacon incidents a1` says where, and what they share."
              runbook: docs/alerts.md#bootbeaconincident
      - {alertname: BootbeaconMachinesNotRecovering, eval_time: 140m}
      - {alertname: BootbeaconIncident, eval_time: 155m}

  - name: an incident does not hide a hold that is not its own
    interval: 1m
    input_series:
      - {series: 'bootbeacon_incident_failed_machines{job="b",incident="a1",reason="DnsFailure"}', values: 40x130}
      - {series: 'bootbeacon_incident_failing_machines{job="b",incident="a1",reason="DnsFailure"}', values: 30x130}
      - {series: 'bootbeacon_incident_held_machines{job="b",incident="a1",reason="DnsFailure"}', values: 30x130}
      - {series: 'bootbeacon_held_machines{job="b",reason="Backoff"}', values: 31x130}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 125m
        exp_samples:
          - {labels: '{alertname="BootbeaconIncident"}', value: 1}
          - {labels: '{alertname="BootbeaconMachinesNotRecovering"}', value: 1}

  - name: a loop that bypasses us and an unprotected cluster warn, but not one deletion or a short gap
    interval: 1m
    input_series:
      - {series: 'bootbeacon_machines_deleted_before_join_total{job="ok",by="other"}', values: 0x70 1x20}
      - {series: 'bootbeacon_unprotected_clusters{job="ok",reason="PublisherMissing"}', values: 0x80 1x10}
      - {series: 'bootbeacon_machines_deleted_before_join_total{job="bad",by="health_check"}', values: 0x70 3x5 6x15}
      - {series: 'bootbeacon_unprotected_clusters{job="bad",reason="PublisherMissing"}', values: 0x60 2x30}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="BootbeaconBypassed",job="bad"}', value: 1}
          - {labels: '{alertname="BootbeaconClustersUnprotected",job="bad"}', value: 1}

  - name: the bus's troubles warn, but not while a replica copes or trimming keeps up
    interval: 1m
    input_series:
      - {series: 'bootbeacon_bus_health{job="ok",pod="0",site="s",state="unreachable"}', values: 1x20}
      - {series: 'bootbeacon_bus_health{job="ok",pod="1",site="s",state="unreachable"}', values: 0x20}
      - {series: 'bootbeacon_bus_lag_seconds{job="ok",site="s"}', values: 900-100x9 0x10}
      - {series: 'bootbeacon_rejections_total{job="ok",cause="Unsigned"}', values: 4x20}
      - {series: 'bootbeacon_stream_quota_used_ratio{job="ok"}', values: 0.79x20}
      - {series: 'bootbeacon_bus_health{job="bad",site="s",state="unreachable"}', values: 1x20}
      - {series: 'bootbeacon_bus_lag_seconds{job="bad",site="s"}', values: 0+60x20}
      - {series: 'bootbeacon_rejections_total{job="bad",cause="UnknownKey"}', values: 0x10 1x10}
      - {series: 'bootbeacon_stream_bytes{job="bad"}', values: 95x20}
      - {series: 'bootbeacon_stream_max_bytes{job="bad"}', values: 100x20}
      - {series: 'bootbeacon_stream_quota_used_ratio{job="flooded"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BootbeaconBusUnreachable",job="bad"}', value: 1}
          - {labels: '{alertname="BootbeaconFallingBehind",job="bad"}', value: 1}
          - {labels: '{alertname="BootbeaconMessagesRejected",job="bad"}', value: 1}
          - {labels: '{alertname="BootbeaconStreamNearlyFull",job="bad"}', value: 1}
          - {labels: '{alertname="BootbeaconStreamNearlyFull",job="flooded"}', value: 1}

  - name: the journal's gaps, damage and size warn, but not the removal of rejections
    interval: 1m
    input_series:
      - {series: 'bootbeacon_journal_recent_gaps{job="ok",reason="RejectionsOverQuota"}', values: 3x20}
      - {series: 'bootbeacon_journal_recent_gaps{job="ok",reason="OverQuota"}', values: 0x20}
      - {series: 'bootbeacon_journal_recent_damaged_rows{job="ok"}', values: 0x20}
      - {series: 'bootbeacon_journal_quota_used_ratio{job="ok"}', values: 0.7x20}
      - {series: 'bootbeacon_journal_bytes{job="ok"}', values: 220x20}
      - {series: 'bootbeacon_journal_quota_bytes{job="ok"}', values: 100x20}
      - {series: 'bootbeacon_journal_bytes{job="old"}', values: 230x20}
      - {series: 'bootbeacon_journal_quota_bytes{job="old"}', values: 100x20}
      - {series: 'bootbeacon_journal_recent_gaps{job="bad",reason="StreamRecreated"}', values: 1x20}
      - {series: 'bootbeacon_journal_recent_damaged_rows{job="bad"}', values: 1x20}
      - {series: 'bootbeacon_journal_quota_used_ratio{job="bad"}', values: 0.8x20}
      - {series: 'bootbeacon_journal_cluster_quota_used_ratio{job="flooded"}', values: 0.8x20}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BootbeaconJournalGap",job="bad"}', value: 1}
          - {labels: '{alertname="BootbeaconJournalDamaged",job="bad"}', value: 1}
          - {labels: '{alertname="BootbeaconJournalNearlyFull",job="bad"}', value: 1}
          - {labels: '{alertname="BootbeaconJournalNearlyFull",job="flooded"}', value: 1}
          - {labels: '{alertname="BootbeaconJournalLarge",job="old"}', value: 1}
