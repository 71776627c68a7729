rule_files: [alerts.yml]

tests:
  - name: a coordinator may restart, but not stay away
    interval: 1m
    input_series:
      - series: up{job="farsync"}
        values: 1 0 1 1 0x5
    alert_rule_test:
      - { eval_time: 2m, alertname: FarsyncCoordinatorDown, exp_alerts: [] }
      - eval_time: 7m
        alertname: FarsyncCoordinatorDown
        exp_alerts:
          - exp_labels: { severity: critical, job: farsync }
            exp_annotations:
              summary: The coordinator does not answer, or its run has ended.

  - name: rounds stall by their own run's pace, and only once it is running
    interval: 1m
    input_series:
      - series: farsync_round_age_seconds{instance="quick"}
        values: 0+60x10
      - series: farsync_round_age_seconds{instance="slow"}
        values: 0+60x10
      - series: farsync_round_age_seconds{instance="new"}
        values: 0+60x10
      - series: farsync_round_interval_seconds{instance="quick"}
        values: 10x10
      - series: farsync_round_interval_seconds{instance="slow"}
        values: 600x10
      - series: farsync_round_interval_seconds{instance="new"}
        values: 0x10
      - series: farsync_run_state{instance="quick", state="running"}
        values: 1x10
      - series: farsync_run_state{instance="slow", state="running"}
        values: 1x10
      - series: farsync_run_state{instance="new", state="running"}
        values: 0x10
    alert_rule_test:
      - { eval_time: 4m, alertname: FarsyncRoundsStalled, exp_alerts: [] }
      - eval_time: 10m
        alertname: FarsyncRoundsStalled
        exp_alerts:
          - exp_labels: { severity: critical, instance: quick }
            exp_annotations:
              summary: No round for 10m 0s. `farsync status` says whom it waits for.

  - name: NaN and infinity are not finite
    interval: 1m
    input_series:
      - series: farsync_region_metric{region="eu", name="loss"}
        values: 2 2 NaN NaN 2 Inf Inf
      - series: farsync_region_metric{region="eu", name="other"}
        values: NaN NaN NaN NaN NaN NaN NaN
    alert_rule_test:
      - { eval_time: 1m, alertname: FarsyncLossNotFinite, exp_alerts: [] }
      - eval_time: 3m
        alertname: FarsyncLossNotFinite
        exp_alerts:
          - exp_labels: { severity: critical, region: eu, name: loss }
            exp_annotations:
              summary: The loss of region eu is not finite.
      - eval_time: 6m
        alertname: FarsyncLossNotFinite
        exp_alerts:
          - exp_labels: { severity: critical, region: eu, name: loss }
            exp_annotations:
              summary: The loss of region eu is not finite.

  - name: a region that keeps trying to join is missing, and a drained one is not
    interval: 1m
    input_series:
      - series: farsync_region_state{region="eu", state="dropped"}
        values: 1x9 0x10
      - series: farsync_region_state{region="eu", state="joining"}
        values: 0x9 1x10
      - series: farsync_region_state{region="us", state="drained"}
        values: 1x20
    alert_rule_test:
      - { eval_time: 14m, alertname: FarsyncRegionMissing, exp_alerts: [] }
      - eval_time: 16m
        alertname: FarsyncRegionMissing
        exp_alerts:
          - exp_labels: { severity: warning, region: eu }
            exp_annotations:
              summary: Region eu has not trained for 15 minutes.

  - name: one rejoin is routine
    interval: 1m
    input_series:
      - series: farsync_region_rejoins_total{region="eu"}
        values: 0x9 1x9 2x9 3x9 4x9 5x10
      - series: farsync_region_rejoins_total{region="us"}
        values: 7x29 8x30
    alert_rule_test:
      - eval_time: 60m
        alertname: FarsyncRegionFlapping
        exp_alerts:
          - exp_labels: { severity: warning, region: eu }
            exp_annotations:
              summary: Region eu has rejoined more than 3 times in an hour.

  - name: utilization of a half is low, and of 95% is not
    interval: 1m
    input_series:
      - series: farsync_region_training_seconds_total{region="eu"}
        values: 0+60x40
      - series: farsync_region_training_seconds_total{region="us"}
        values: 0+60x40
      - series: farsync_region_waiting_seconds_total{region="eu"}
        values: 0+30x40
      - series: farsync_region_waiting_seconds_total{region="us"}
        values: 0+3x40
    alert_rule_test:
      - eval_time: 40m
        alertname: FarsyncLowUtilization
        exp_alerts:
          - exp_labels: { severity: warning, region: eu }
            exp_annotations:
              summary: Region eu waits for rounds 50% of the time.

  - name: drift may double, but not grow tenfold
    interval: 1m
    input_series:
      - series: farsync_region_drift{region="eu", from="anchor"}
        values: 1x79 10x20
      - series: farsync_region_drift{region="us", from="anchor"}
        values: 1x79 2x20
    alert_rule_test:
      - eval_time: 92m
        alertname: FarsyncRegionDrifting
        exp_alerts:
          - exp_labels: { severity: warning, region: eu, from: anchor }
            exp_annotations:
              summary: Region eu moves over 5 times as far from the anchor as it did.

  - name: egress is summed over the regions
    interval: 1m
    input_series:
      - series: farsync_region_egress_dollars_total{instance="dear", region="eu"}
        values: 0+0.5x100
      - series: farsync_region_egress_dollars_total{instance="dear", region="us"}
        values: 0+0.5x100
      - series: farsync_region_egress_dollars_total{instance="cheap", region="eu"}
        values: 0+0.5x100
    alert_rule_test:
      - eval_time: 100m
        alertname: FarsyncEgressOverBudget
        exp_alerts:
          - exp_labels: { severity: warning, instance: dear }
            exp_annotations:
              summary: Egress costs $1440 a day.

  - name: a warning is passed on
    interval: 1m
    input_series:
      - series: farsync_warnings
        values: 0 1
    alert_rule_test:
      - { eval_time: 0m, alertname: FarsyncWarning, exp_alerts: [] }
      - eval_time: 1m
        alertname: FarsyncWarning
        exp_alerts:
          - exp_labels: { severity: info }
            exp_annotations:
              summary: The run has a warning, which `farsync status` prints.
