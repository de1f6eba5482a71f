#!/usr/bin/env bash
# Builds the image and runs the installation test in a kind cluster of its own: kind.sh PYTHON
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$1

engine=
for candidate in ${CONTAINER_ENGINE:-docker podman}; do
  if "$candidate" info >/dev/null 2>&1; then
    engine=$candidate
    break
  fi
done
if [ -z "$engine" ]; then
  echo "kind needs a running container engine, and found none. Start Docker or Podman." >&2
  echo "'make test' runs the same test without one." >&2
  exit 1
fi

kind=$("$python" -m charts.tools kind)
scratch=$(mktemp -d)
name=capi-sync-e2e-$$
export KUBECONFIG=$scratch/kubeconfig KIND_EXPERIMENTAL_PROVIDER=$engine
# With a host in its name, Docker and Podman call the image the same.
export E2E_IMAGE=localhost/capi-sync:e2e
trap '"$kind" delete cluster --name "$name"; rm -rf "$scratch"' EXIT

"$engine" build --tag "$E2E_IMAGE" .
"$engine" save --output "$scratch/image.tar" "$E2E_IMAGE"
"$kind" create cluster --name "$name" --wait 3m
"$kind" load image-archive "$scratch/image.tar" --name "$name"
USE_EXISTING_CLUSTER=true "$python" -m pytest tests/e2e/test_install.py
