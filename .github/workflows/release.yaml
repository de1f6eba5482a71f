# This workflow has never been run. It is only checked with actionlint.
#
# It needs the variable REGISTRY, such as registry.example.com/platform, and the secrets
# REGISTRY_USERNAME and REGISTRY_PASSWORD. PyPI must trust it as a publisher, in the environment pypi.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-python@v5
      with:
        python-version: "3.13"
    - name: Check the tag and the settings
      env:
        REGISTRY: ${{ vars.REGISTRY }}
      run: |
        grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml ||
          { echo "The tag is not the version in pyproject.toml"; exit 1; }
        test -n "$REGISTRY" || { echo "Set the repository's variable REGISTRY"; exit 1; }
    - run: .ci/run

  image-and-chart:
    needs: check
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
    - uses: actions/checkout@v4
    - uses: docker/setup-qemu-action@v3
    - uses: docker/setup-buildx-action@v3
    - uses: azure/setup-helm@v4
    # Before anything is pushed, since Helm refuses a version such as 0.2.0rc1. Write 0.2.0-rc1.
    - name: Package the chart, which then names the published image
      run: |
        sed -i -e "/No image is published/d" \
          -e "s|^  repository: capi-sync$|  repository: $REGISTRY/capi-sync|" charts/capi-sync/values.yaml
        helm package charts/capi-sync --version "${GITHUB_REF_NAME#v}"
    - name: Log in
      env:
        USERNAME: ${{ secrets.REGISTRY_USERNAME }}
        PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      run: |
        printenv PASSWORD | docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin
        printenv PASSWORD | helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin
    - name: Publish the image
      run: |
        docker buildx build --platform linux/amd64,linux/arm64 --push \
          --tag "$REGISTRY/capi-sync:${GITHUB_REF_NAME#v}" .
    - name: Publish the chart
      run: helm push "capi-sync-${GITHUB_REF_NAME#v}.tgz" "oci://$REGISTRY/charts"

  # This comes last, since PyPI never takes a version twice.
  wheel:
    needs: image-and-chart
    runs-on: ubuntu-latest
    timeout-minutes: 10
    environment: pypi
    permissions:
      contents: read
      id-token: write
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-python@v5
      with:
        python-version: "3.13"
    - run: python -m pip wheel --no-deps --wheel-dir dist .
    - uses: pypa/gh-action-pypi-publish@release/v1
