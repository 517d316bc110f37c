name: etcd's suites

on:
  schedule:
    - cron: "23 4 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  suites:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache-dependency-path: "**/go.sum"
      - name: Install etcd 3.4, which is no Go module
        run: |
          "$CONDA/bin/conda" create -y -p "$RUNNER_TEMP/etcd" --override-channels -c conda-forge etcd=3.4.16
      - run: make test-etcd-suites
        env:
          RUNG_ETCD_34: ${{ runner.temp }}/etcd/bin/etcd
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs
          path: bin/suites/*.log
