# etcd's own tests, on Rung. docs/compatibility.md describes them.

.PHONY: etcd-suites test-etcd-suites

SUITES    := $(CURDIR)/bin/suites
IN_SUITES := cd conformance/etcdsuites && GOWORK=off

# The tests expect the server and the tools to be of the version that they were built as.
AS_NEWEST := -ldflags '-s -w -X go.etcd.io/etcd/api/v3/version.Version=$(lastword $(RELEASES))'

etcd-suites: releases control
	$(IN_SUITES) go test -c -vet=off -tags e2e $(AS_NEWEST) -o '$(SUITES)/' go.etcd.io/etcd/tests/v3/common go.etcd.io/etcd/tests/v3/e2e
	$(IN_SUITES) go build $(AS_NEWEST) -o '$(SUITES)/' tool
	ln -sf ../releases/3.7/rung '$(SUITES)/etcd'
	ln -sf ../releases/3.6/rung '$(SUITES)/etcd-last-release'

test-etcd-suites: etcd-suites ## Run etcd's own tests and its robustness model on Rung; needs curl. RUN= narrows them
	$(IN_SUITES) ETCD_BACKEND=$(BACKEND) ETCD_CONSENSUS=$(CONSENSUS) go test -count=1 -timeout=3h -v -run '$(RUN)' .
