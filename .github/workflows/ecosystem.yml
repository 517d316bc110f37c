name: Ecosystem

on:
  schedule:
    - cron: "47 3 * * *"
  workflow_dispatch:
  workflow_call:

permissions:
  contents: read

jobs:
  ecosystem:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache-dependency-path: "**/go.sum"
      - name: Install Patroni and PostgreSQL
        run: sudo apt-get update && sudo apt-get install -y patroni python3-etcd postgresql
      - name: Install kube-apiserver
        run: |
          "$CONDA/bin/conda" create -y -p "$RUNNER_TEMP/kubernetes" --override-channels -c conda-forge kubernetes-server=1.34.3
      - run: make test-ecosystem
        env:
          KUBE_APISERVER: ${{ runner.temp }}/kubernetes/bin/kube-apiserver
          KUBEADM: ${{ runner.temp }}/kubernetes/bin/kubeadm
