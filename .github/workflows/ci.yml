name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        target: [vet, lint, check-api, test-check-api, test-generated, test-unit, test-race, test-frozen, test-install, test-images, test-compatibility]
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
      - run: make ${{ matrix.target }}

  engines:
    runs-on: ubuntu-latest
    outputs:
      combinations: ${{ steps.list.outputs.combinations }}
    steps:
      - uses: actions/checkout@v4
      - id: list
        run: echo "combinations=$(make -s combinations)" >> "$GITHUB_OUTPUT"

  combination:
    needs: engines
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.engines.outputs.combinations) }}
    name: ${{ matrix.backend }} + ${{ matrix.consensus }}
    runs-on: ubuntu-latest
    env:
      BACKEND: ${{ matrix.backend }}
      CONSENSUS: ${{ matrix.consensus }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the released commit is built too
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache-dependency-path: "**/go.sum"
      - run: make build demo test-simulation test-matrix test-earlier
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports-${{ matrix.backend }}-${{ matrix.consensus }}
          path: reports
