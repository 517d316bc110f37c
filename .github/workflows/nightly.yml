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
