name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  ecosystem:
    uses: ./.github/workflows/ecosystem.yml

  conformance:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the released commit is built too
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache-dependency-path: "**/go.sum"
      - run: make conformance
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports-conformance
          path: reports

  publish:
    needs: [ci, ecosystem, conformance]
    runs-on: ubuntu-latest
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
      # What is published is built from the source alone, with no cache.
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache: false
      - run: make dist VERSION="$GITHUB_REF_NAME"
      - run: make test-images ALL=1
      - name: Push the images
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          make push-images REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
        env:
          TOKEN: ${{ github.token }}
      - run: make publish VERSION="$GITHUB_REF_NAME"
        env:
          GH_TOKEN: ${{ github.token }}
