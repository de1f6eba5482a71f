# Copy this to .github/workflows/plan.yaml in your fleet's repository, whose manifests are in
# fleet/. It needs no credentials for any cluster.
name: Plan

on: pull_request

permissions:
  actions: read
  contents: read
  pull-requests: write

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
    - name: Refuse a public repository
      env:
        PRIVATE: ${{ github.event.repository.private }}
      run: |
        if [ "$PRIVATE" != true ]; then
          echo "::error::Anyone could download the fleet's snapshot. Use a private repository."
          exit 1
        fi
    - uses: actions/checkout@v4
    - uses: actions/setup-python@v5
      with:
        python-version: "3.13"
    - name: Install capi-sync
      env:
        PACKAGE: ${{ vars.CAPI_SYNC_PACKAGE }}
      run: pip install "$PACKAGE"
    - name: Validate
      run: capi-sync validate -R -f fleet
    - name: Fetch the latest snapshot
      env:
        GH_TOKEN: ${{ github.token }}
      run: |
        # A fork's branch may be called main too, so a pull request's run must not count.
        ours='map(select(.event == "schedule" or .event == "workflow_dispatch"))'
        run=$(gh run list --workflow snapshot.yaml --branch main --status success \
          --json databaseId,event --jq "$ours | .[0].databaseId")
        gh run download "$run" --name fleet-snapshot --dir "$RUNNER_TEMP"
    - name: Plan, and comment
      env:
        GH_TOKEN: ${{ github.token }}
        NUMBER: ${{ github.event.number }}
      run: |
        plan="$RUNNER_TEMP/plan.md" code=0
        capi-sync plan --snapshot "$RUNNER_TEMP/fleet.snapshot" -R -f fleet --prune \
          --changed-only --fail-on evicted,unschedulable -o markdown > "$plan" || code=$?
        if [ ! -s "$plan" ]; then
          echo "There is no plan. The log of this job says why." > "$plan"
          code=2
        fi
        cat "$plan" >> "$GITHUB_STEP_SUMMARY"
        gh pr comment "$NUMBER" --edit-last --create-if-none --body-file "$plan"
        # Exit code 1 only says that there are changes.
        test "$code" -le 1
