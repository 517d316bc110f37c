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

# Real Kubernetes nodes. internal/kubenodes describes them.
KUBERNETES          := bin/kubernetes
KUBERNETES_VERSIONS := 1.33.4 1.34.0 1.34.3
KUBERNETES_TEST     := cd conformance/ecosystem && GOWORK=off go test -count=1 -timeout=2h -v ./kubernetes

.PHONY: kubernetes-nodes test-kubernetes test-kubernetes-long

kubernetes-nodes: $(patsubst %,$(KUBERNETES)/%/complete,runtime $(KUBERNETES_VERSIONS))
	$(MAKE) images DIST=$(KUBERNETES) REGISTRY=local.test $(QUICK_IMAGE)

$(KUBERNETES)/%/complete: conformance/ecosystem/internal/kubenodes/fetch.sh | bin/image etcd
	$< $(KUBERNETES) $* && touch $@

test-kubernetes: kubernetes-nodes ## As root, replace the etcd of a real one-node Kubernetes in place, and then upgrade and restore it
	$(KUBERNETES_TEST) -run OneNode

test-kubernetes-long: kubernetes-nodes ## The same on three control-plane nodes, with kubeadm join and reset
	$(KUBERNETES_TEST) -run ThreeNodes
