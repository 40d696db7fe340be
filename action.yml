name: preflight
description: Check that a live LLM serve is fit for traffic. The step fails unless it passes.
inputs:
  args:
    description: A command and its flags, quoted as in a shell, such as `run --tier fast`.
    required: true
outputs:
  verdict:
    description: pass, fail or inconclusive.
    value: ${{ steps.preflight.outputs.verdict }}
  reports:
    description: The folder that holds result.json, report.html and junit.xml.
    value: ${{ steps.preflight.outputs.reports }}
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.11"
        update-environment: false
    - name: Install preflight
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/preflight"
        "$RUNNER_TEMP/preflight/bin/pip" install --quiet \
          --constraint "$GITHUB_ACTION_PATH/constraints.txt" "${GITHUB_ACTION_PATH}[anthropic,template]"
    - id: preflight
      name: Run preflight
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
      run: |
        reports=$(mktemp -d "$RUNNER_TEMP/reports.XXXXXX")
        # xargs splits the words as a shell would, and runs nothing that is in them.
        xargs printf '%s\0' <<<"$ARGS" >"$reports/.words"
        mapfile -d '' words <"$reports/.words"
        status=0
        "$RUNNER_TEMP/preflight/bin/preflight" "${words[@]}" --output "$reports/result.json" \
          --html "$reports/report.html" --junit "$reports/junit.xml" \
          --markdown "$GITHUB_STEP_SUMMARY" || status=$?
        # A dry run exits with 0, and has proven nothing.
        if [ "$status" = 0 ] && [ ! -f "$reports/result.json" ]; then status=3; fi
        case $status in 0) verdict=pass ;; 1) verdict=fail ;; *) verdict=inconclusive ;; esac
        printf 'verdict=%s\nreports=%s\n' "$verdict" "$reports" >>"$GITHUB_OUTPUT"
        exit "$status"
