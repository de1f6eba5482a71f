# Copy this to .github/workflows/snapshot.yaml in your fleet's repository. It is the only workflow
# that has credentials. Let only the branch main use the environment `fleet`.
name: Fleet snapshot

on:
  schedule:
  - cron: "17 * * * *"
  workflow_dispatch:

permissions: {}

jobs:
  snapshot:
    runs-on: ubuntu-latest
    environment: fleet
    timeout-minutes: 30
    steps:
    - name: Refuse a public repository
      env:
        PRIVATE: ${{ github.event.repository.private }}
      run: |
        if [ "$PRIVATE" != true ]; then
          echo "::error::Anyone could download the fleet's snapshot. Use a private repository."
          exit 1
        fi
    - uses: actions/setup-python@v5
      with:
        python-version: "3.13"
    - name: Install capi-sync
      env:
        PACKAGE: ${{ vars.CAPI_SYNC_PACKAGE }}
      run: pip install "$PACKAGE"
    - name: Take the snapshot
      env:
        MANAGEMENT_KUBECONFIG: ${{ secrets.MANAGEMENT_KUBECONFIG }}
      run: |
        umask 077
        printf '%s\n' "$MANAGEMENT_KUBECONFIG" > "$RUNNER_TEMP/kubeconfig"
        # An unreachable cluster is recorded as such, and every plan then names it.
        capi-sync snapshot --kubeconfig "$RUNNER_TEMP/kubeconfig" -o fleet.snapshot || test -s fleet.snapshot
    - uses: actions/upload-artifact@v4
      with:
        name: fleet-snapshot
        path: fleet.snapshot
        retention-days: 1
