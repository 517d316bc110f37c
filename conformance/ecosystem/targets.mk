# The proofs against real programs. docs/compatibility.md describes them.

.PHONY: control test-compatibility test-ecosystem

ECOSYSTEM_TEST := cd conformance/ecosystem && GOWORK=off go test -count=1 -timeout=30m
COMPATIBILITY  := ./differential ./etcdctl ./backups ./kubestorage

control: bin/control/3.5/etcd bin/control/3.6/etcd bin/control/3.7/etcd ## Build etcd 3.5, 3.6 and 3.7 into bin/control

bin/control/3.7/etcd: bin/etcd/etcd
	mkdir -p $(@D) && ln -sf ../../etcd/etcd $@

bin/control/%/etcd: tools/etcd/v%/go.mod
	cd $(<D) && GOWORK=off go build -o $(CURDIR)/$@ go.etcd.io/etcd/server/v3

test-compatibility: test-binaries etcd control ## Compare Rung with etcd, and run Kubernetes' storage tests
	$(ECOSYSTEM_TEST) $(COMPATIBILITY)

test-ecosystem: test-compatibility ## Also run kube-apiserver and Patroni through an upgrade, a downgrade and a move, and kubeadm through a move
	$(ECOSYSTEM_TEST) -p=1 ./kubeapiserver ./kubeadm ./patroni
