name: Kubernetes

on:
  schedule:
    - cron: "11 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nodes:
    strategy:
      fail-fast: false
      matrix:
        target: [test-kubernetes, test-kubernetes-long]
    name: ${{ matrix.target }}
    runs-on: ubuntu-24.04
    # The nodes run the containerd of Debian 12, in namespaces that only root can make.
    container:
      image: golang:1.26-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install -y bzip2 iproute2 libseccomp2
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # The nodes' overlays cannot lie on the container's own.
      - run: TMPDIR="$RUNNER_TEMP" make ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: reports-${{ matrix.target }}
          path: reports
