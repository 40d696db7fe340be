# Alerts on the textfile of `preflight nightly`. Those of a watcher are in watch-alerts.yml.
groups:
  - name: preflight
    rules:
      - alert: PreflightNotPassing
        expr: preflight_passed{kind="nightly"} == 0
        labels: { severity: warning }
        annotations:
          summary: The last night of the tier {{ $labels.tier }} did not pass.
          description: Run `preflight report` to see the causes, and since when.
      - alert: PreflightStopped
        expr: >
          time() - preflight_last_run_timestamp_seconds{kind="nightly"} > 26 * 3600
          or absent(preflight_last_run_timestamp_seconds{kind="nightly"})
        labels: { severity: warning }
        annotations:
          summary: No nightly run has ended in 26 hours.
          description: Check the timer, and that its textfile is collected.
