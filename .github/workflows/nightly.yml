name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  long:
    strategy:
      fail-fast: false
      matrix:
        target: [conformance, faults, planted, test-verdict, fuzz]
    name: ${{ matrix.target }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the released commit is built too
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache-dependency-path: "**/go.sum"
      # Each night's fault plans are new ones.
      - run: make ${{ matrix.target }} SEED="${GITHUB_RUN_NUMBER}000"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports-${{ matrix.target }}
          path: reports
          if-no-files-found: ignore

  simulation:
    strategy:
      fail-fast: false
      matrix:
        include:
          # With no SEED, each night's seeds are fresh ones.
          - { target: simulate, variables: SEEDS=20000 }
          - { target: simulate-planted }
          - { target: test-replay }
    name: ${{ matrix.target }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache-dependency-path: "**/go.sum"
      # A seed replays only with the same commit and the same release of Go.
      - shell: bash
        run: |
          mkdir -p reports
          { git rev-parse HEAD; go version; make ${{ matrix.target }} ${{ matrix.variables }}; } 2>&1 | tee reports/output.txt
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports-${{ matrix.target }}
          path: reports
