# Alerts on the /metrics of `preflight watch`.
groups:
  - name: preflight-watch
    rules:
      # The watcher has confirmed the failure already, so this alert does not wait.
      - alert: PreflightFailing
        expr: preflight_watch_cause{verdict="fail"} == 1
        labels: { severity: critical }
        annotations:
          summary: "The tier {{ $labels.tier }} fails with {{ $labels.code }}. {{ $labels.replica }}"
          description: Run `preflight explain {{ $labels.code }}`. The status page has the evidence.
      - alert: PreflightUndecided
        expr: preflight_watch_verdict{verdict="inconclusive"} == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The tier {{ $labels.tier }} has had no verdict for 30 minutes.
          description: The status page says what it is waiting for.
      # With several watchers, add a rule on `up` for their job, since absent() needs all to be gone.
      - alert: PreflightWatcherDown
        expr: preflight_watch_healthy == 0 or absent(preflight_watch_healthy)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The watcher is not probing, or is not being scraped.
          description: A broken serve would now go unnoticed. Read the watcher's log.
      - alert: PreflightConfigRejected
        expr: preflight_watch_config_valid == 0
        labels: { severity: warning }
        annotations:
          summary: The watcher rejected its new config, and uses the old one.
          description: The status page shows the error.
      - alert: PreflightWebhookFailing
        expr: preflight_watch_unsent_notifications > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Notifications about the tier {{ $labels.tier }} are not being delivered.
          description: The watcher's log has the webhook's status.
