name: preflight
on:
  schedule:
    - cron: "30 3 * * *"
  workflow_dispatch:
concurrency: preflight
permissions:
  contents: read
jobs:
  nightly:
    # The runner must reach the serves, have preflight installed, and keep its home between jobs.
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v5
      - name: Run the night
        env:
          SERVE_API_KEY: ${{ secrets.SERVE_API_KEY }}
        run: >
          preflight nightly --evidence-dir "$HOME/preflight-evidence"
          --markdown "$GITHUB_STEP_SUMMARY" --html report.html --junit junit.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: preflight
          path: |
            report.html
            junit.xml
