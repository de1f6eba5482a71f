#!/usr/bin/env bash
# Builds the image with no container engine, and runs the manager from it: image.sh PYTHON
# BASE names a base image that buildah can pull. Without it, debootstrap makes one.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$1

needed=buildah
[ -n "${BASE:-}" ] || needed="buildah debootstrap"
for program in $needed; do
  if ! command -v "$program" >/dev/null; then
    echo "This needs $program. On Debian or Ubuntu: apt-get install $needed" >&2
    exit 1
  fi
done
if [ "$(id -u)" != 0 ]; then
  echo "This needs root, to enter the image and to change to its user. Run it with sudo." >&2
  exit 1
fi

scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT
# A store of its own, which any file system can hold and which is gone afterwards.
export CONTAINERS_STORAGE_CONF=$scratch/storage.conf BUILDAH_ISOLATION=chroot
printf '[storage]\ndriver = "vfs"\ngraphroot = "%s/store"\nrunroot = "%s/run"\n' \
  "$scratch" "$scratch" >"$CONTAINERS_STORAGE_CONF"
chmod 755 "$scratch"

if [ -z "${BASE:-}" ]; then
  echo "Making a Debian base image with debootstrap. This takes a minute or two."
  container=$(buildah from scratch)
  root=$(buildah mount "$container")
  debootstrap --variant=minbase --include=python3-pip,python3-venv,python-is-python3,ca-certificates \
    bookworm "$root" >"$scratch/debootstrap.log" || { tail "$scratch/debootstrap.log" >&2; exit 1; }
  rm -rf "$root"/var/cache/apt/archives/*.deb
  buildah config --env PATH=/usr/local/bin:/usr/bin:/bin "$container"
  BASE=localhost/capi-sync-base
  buildah commit --quiet --rm "$container" "$BASE" >/dev/null
fi

# pip in the build trusts the authorities that this machine does, as it must behind a proxy.
authorities=${PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}
printf '[global]\ncert = /etc/ssl/build.crt\n' >"$scratch/pip.conf"
[ -z "${PIP_INDEX_URL:-}" ] || echo "index-url = $PIP_INDEX_URL" >>"$scratch/pip.conf"
export E2E_BUILDAH_IMAGE=localhost/capi-sync:e2e
echo "Building the Dockerfile on $BASE."
buildah build --quiet --build-arg "BASE=$BASE" --tag "$E2E_BUILDAH_IMAGE" \
  --volume "$authorities:/etc/ssl/build.crt:ro" --volume "$scratch/pip.conf:/etc/pip.conf:ro" .
"$python" -m pytest -rP tests/e2e/test_image.py
