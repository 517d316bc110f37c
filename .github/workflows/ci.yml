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
        target: [vet, lint, test-unit, test-race, test-frozen, test-example, test-compatibility]
    name: ${{ matrix.target }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache-dependency-path: "**/go.sum"
      - run: make ${{ matrix.target }}

  combination:
    strategy:
      fail-fast: false
      matrix:
        backend: [bbolt, pebble]
        consensus: [etcdraft, hashiraft]
    name: ${{ matrix.backend }} + ${{ matrix.consensus }}
    runs-on: ubuntu-latest
    env:
      BACKEND: ${{ matrix.backend }}
      CONSENSUS: ${{ matrix.consensus }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache-dependency-path: "**/go.sum"
      - run: make build demo test-matrix
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports-${{ matrix.backend }}-${{ matrix.consensus }}
          path: reports
