groups:
  - name: preflight
    rules:
      - alert: PreflightNotPassing
        expr: preflight_passed{kind="nightly"} == 0
      - alert: PreflightStopped
        expr: >
          time() - preflight_last_run_timestamp_seconds{kind="nightly"} > 26 * 3600
          or absent(preflight_last_run_timestamp_seconds{kind="nightly"})
