#!/usr/bin/env bash
# Runs the integration tests on each Kubernetes and Python, then the fallback tests on 1.25.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
pythons=${PYTHONS:-python3.11 python3.13}
versions=${KUBERNETES_VERSIONS:-1.29 1.34}

for python in $pythons; do
  if ! "$python" --version >/dev/null 2>&1; then
    echo "$python does not run. Install it, or name the interpreters in PYTHONS." >&2
    exit 1
  fi
done

failed=()
run() {
  local python=$1 version=$2 name
  shift 2
  name=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
  echo "== Python $name, Kubernetes $version"
  make --no-print-directory PYTHON="$python" VENV=".venv-$name" ".venv-$name/.dev"
  ENVTEST_KUBERNETES_VERSION=$version ".venv-$name/bin/pytest" -q "$@" ||
    failed+=("Python $name with Kubernetes $version")
}

for python in $pythons; do
  for version in $versions; do
    run "$python" "$version" -n "${WORKERS:-3}" --dist loadfile tests/integration "$@"
  done
done
# These tests start their own 1.25 workload cluster.
run "$python" "$version" tests/integration/test_ownership.py -k "patch-fallback or old_server"

if [ ${#failed[@]} -gt 0 ]; then
  printf 'Failed: %s\n' "${failed[@]}" >&2
  exit 1
fi
