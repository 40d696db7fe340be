name: gate
on: workflow_dispatch
permissions:
  contents: read
jobs:
  gate:
    # The runner must reach the serve.
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v5
      # Set this variable to OWNER/NAME of your copy of preflight's repository.
      - uses: actions/checkout@v5
        with:
          repository: ${{ vars.PREFLIGHT_REPOSITORY }}
          path: .preflight
      - id: preflight
        uses: ./.preflight
        env:
          SERVE_API_KEY: ${{ secrets.SERVE_API_KEY }}
        with:
          args: run --tier fast --wait 10m
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: preflight
          path: |
            ${{ steps.preflight.outputs.reports }}
            evidence
