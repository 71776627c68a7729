groups:
  - name: farsync
    rules:
      # A coordinator exits with its run, so remove the target of a run that has ended.
      - alert: FarsyncCoordinatorDown
        expr: up{job="farsync"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The coordinator does not answer, or its run has ended.

      - alert: FarsyncRoundsStalled
        expr: |
          farsync_round_age_seconds > clamp_min(5 * farsync_round_interval_seconds, 300)
            and ignoring (state) farsync_run_state{state="running"} == 1
        labels: { severity: critical }
        annotations:
          summary: No round for {{ $value | humanizeDuration }}. `farsync status` says whom it waits for.

      - alert: FarsyncLossNotFinite
        expr: farsync_region_metric{name="loss"} * 0 != 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The loss of region {{ $labels.region }} is not finite.

      - alert: FarsyncRegionMissing
        expr: sum without (state) (farsync_region_state{state=~"absent|joining|dropped"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Region {{ $labels.region }} has not trained for 15 minutes.

      - alert: FarsyncRegionFlapping
        expr: delta(farsync_region_rejoins_total[1h]) > 3
        labels: { severity: warning }
        annotations:
          summary: Region {{ $labels.region }} has rejoined more than 3 times in an hour.

      - alert: FarsyncLowUtilization
        expr: |
          rate(farsync_region_waiting_seconds_total[15m])
            / rate(farsync_region_training_seconds_total[15m]) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Region {{ $labels.region }} waits for rounds {{ $value | humanizePercentage }} of the time.

      - alert: FarsyncRegionDrifting
        expr: |
          farsync_region_drift{from="anchor"}
            > 5 * avg_over_time(farsync_region_drift{from="anchor"}[1h] offset 15m)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Region {{ $labels.region }} moves over 5 times as far from the anchor as it did.

      - alert: FarsyncEgressOverBudget
        expr: 86400 * sum without (region) (rate(farsync_region_egress_dollars_total[1h])) > 1000
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Egress costs ${{ $value | printf "%.0f" }} a day.

      - alert: FarsyncWarning
        expr: farsync_warnings > 0
        labels: { severity: info }
        annotations:
          summary: The run has a warning, which `farsync status` prints.
