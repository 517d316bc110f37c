# The proofs against real programs. docs/compatibility.md describes them.

.PHONY: control test-compatibility test-ecosystem

ECOSYSTEM_TEST := cd conformance/ecosystem && GOWORK=off go test -count=1 -timeout=30m
COMPATIBILITY  := ./differential ./etcdctl ./backups ./kubestorage

control: $(ETCD_SERIES:%=bin/etcd/%/etcd) $(ETCD_SERIES:%=bin/control/%/etcd) ## Build etcd 3.5, 3.6 and 3.7, and link them into bin/control

bin/control/%/etcd: bin/etcd/%/etcd
	mkdir -p $(@D) && ln -sf ../../etcd/$*/etcd $@

test-compatibility: test-binaries etcd control ## Compare Rung with etcd, and run Kubernetes' storage tests
	$(ECOSYSTEM_TEST) $(COMPATIBILITY)

test-ecosystem: test-compatibility ## Also run kube-apiserver and Patroni through an upgrade, a downgrade and a move, and kubeadm through a move
	$(ECOSYSTEM_TEST) -p=1 ./kubeapiserver ./kubeadm ./patroni
