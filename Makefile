# Run "make help" for the list of targets.

BACKEND   ?=
CONSENSUS ?=
RELEASES  := 3.4 3.5 3.6 3.7

export CGO_ENABLED ?= 0

empty :=
space := $(empty) $(empty)

# A tree without .git may lie inside some other repository.
describe = $(shell test -e .git && git describe --always --dirty $(1) 2>/dev/null || echo unknown)

# The modules of the workspace, and those that are kept out of it so that their
# dependencies cannot move the product's.
WORKSPACE := $(shell sed -n 's|^[[:space:]]*\./||p' go.work)
OUTSIDE   := conformance/example conformance/ecosystem tools/protogen
PINNED    := tools/etcd tools/etcd/v3.5 tools/etcd/v3.6 tools/lint tools/lint/actionlint

SERVER  := ./modules/server/cmd/rung
STAMP   := github.com/rungkv/rung/modules/server/internal/release
COMMIT  := $(call describe,--exclude='*')
LDFLAGS := -s -w -X $(STAMP).commit=$(COMMIT)

# Naming an engine leaves the other of its kind out of the binary.
$(if $(filter-out bbolt pebble,$(BACKEND)),$(error BACKEND must be bbolt or pebble))
$(if $(filter-out etcdraft hashiraft,$(CONSENSUS)),$(error CONSENSUS must be etcdraft or hashiraft))
ENGINES := $(strip $(BACKEND) $(CONSENSUS))
BINARY  := bin/$(subst $(space),-,$(strip rung $(ENGINES)))

GINKGO := go run github.com/onsi/ginkgo/v2/ginkgo --procs=4

.DEFAULT_GOAL := help
.PHONY: help build rungctl releases test-binaries demo test test-unit test-race fuzz test-frozen freeze test-matrix test-example conformance earlier bench bench-more bench-roll vet lint generate tidy etcd clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-19s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: rungctl ## Build bin/rung and bin/rungctl; BACKEND= and CONSENSUS= link only those engines
	go build -tags '$(ENGINES)' -ldflags '$(LDFLAGS)' -o $(BINARY) $(SERVER)

rungctl: ## Build only bin/rungctl
	go build -ldflags '$(LDFLAGS)' -o bin/rungctl ./tools/rungctl

releases: $(RELEASES:%=release-%) ## Build every release, as bin/releases/3.4/rung and so on

release-%:
	go build -ldflags '$(LDFLAGS) -X $(STAMP).stamp=$*' -o bin/releases/$*/rung $(SERVER)

# The suite's binaries can be killed at named steps. "narrow" serves fewer
# releases than the others, to test a cluster outside a binary's window.
test-binaries: rungctl $(RELEASES:%=test-release-%) ## Build the servers that the suites run into bin/test
	go build -tags failpoints -ldflags '-s -w -X $(STAMP).oldest=3.6 -X $(STAMP).stamp=3.7' -o bin/test/narrow/rung $(SERVER)

test-release-%:
	go build -tags failpoints -ldflags '-s -w -X $(STAMP).stamp=$*' -o bin/test/$*/rung $(SERVER)

demo: rungctl releases ## Roll a local cluster from the oldest release to the newest and back, under checked load
	bin/rungctl demo $(BACKEND:%=--backend=%) $(CONSENSUS:%=--consensus=%)

test: test-unit test-frozen test-matrix ## Run the unit tests, the frozen data and the quick conformance matrix

test-unit: ## Run only the unit tests
	go test $$(go list $(WORKSPACE:%=./%/...) | grep -vE '/conformance/(frozen|matrix)$$')

test-race: ## Run the unit tests under the race detector, which needs a C compiler
	$(MAKE) test-unit CGO_ENABLED=1 GOFLAGS=-race

fuzz: ## Run every fuzz target for FUZZTIME= (30s)
	@set -e; grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z]*' modules | while IFS=': ' read -r file _ target; do \
		go test ./$$(dirname $$file) -run '^$$' -fuzz "^$$target$$" -fuzztime $(or $(FUZZTIME),30s); \
	done

# Go's test cache does not notice that the servers have been rebuilt.
test-frozen: test-binaries ## Open each release's frozen data directories and backups
	go test -count=1 ./conformance/frozen

freeze: test-binaries ## Write the frozen data that is missing; what exists is never changed
	go run ./conformance/frozen

test-matrix: test-binaries ## Run only the quick matrix; BACKEND= and CONSENSUS= narrow it
	$(GINKGO) --label-filter='$(subst $(space), && ,$(strip quick $(ENGINES)))' ./conformance/matrix

test-example: ## Run the contract and the mixed-version scenarios on the example backend
	cd conformance/example && GOWORK=off go test -count=1 . && GOWORK=off $(GINKGO) ./cmd/rung-example

# With FROM=, only the specs that need the earlier build run, unless LABELS= asks for more.
conformance: test-binaries etcd control $(if $(FROM),earlier) ## Run the whole matrix, the part that LABELS= selects, or rolls with the commit FROM=
	$(if $(FROM),RUNG_EARLIER=bin/earlier) $(GINKGO) --timeout=3h --label-filter='$(or $(LABELS),$(if $(FROM),earlier,all))' ./conformance/matrix

# The commit FROM builds its releases with its own Makefile.
earlier:
	@set -e; commit=$$(git rev-parse --quiet --verify --short '$(FROM)^{commit}') || { echo 'FROM=$(FROM) names no commit' >&2; exit 2; }; \
	source=$$(mktemp -d); trap 'rm -rf "$$source"' EXIT; \
	git archive $$commit | tar -x -C "$$source"; \
	$(MAKE) -C "$$source" releases COMMIT=$$commit; \
	rm -rf bin/earlier; mkdir -p bin; mv "$$source/bin/releases" bin/earlier

bench: releases control ## Measure speed, restart time and memory beside etcd; BENCH= passes flags
	go run ./tools/bench $(BENCH)

bench-more: releases control ## Measure watchers, leases, chores, disk use and a large migration beside etcd
	go run ./tools/bench -trials=watchers,leases,chores,disk,migration $(BENCH)

bench-roll: releases control ## Measure 20 round trips from 3.6 to 3.7 and back beside etcd
	go run ./tools/bench -trials=roll,secure-roll -rounds=20 $(BENCH)

generate: ## Regenerate the protocol buffers
	cd tools/protogen && GOWORK=off go build -o '$(CURDIR)/bin/protogen' .
	cd modules/server/internal && '$(CURDIR)/bin/protogen' . $$(find * -name '*.proto')

vet: ## Type-check and vet every module, each without the workspace
	@set -e; for module in $(WORKSPACE) $(OUTSIDE); do \
		echo "vet $$module"; (cd $$module && GOWORK=off go vet ./...); \
	done

lint: bin/golangci-lint bin/actionlint ## Run golangci-lint on every module, and actionlint on the workflows
	bin/actionlint .github/workflows/*.yml
	bin/golangci-lint run $(WORKSPACE:%=./%/...)
	@set -e; for module in $(OUTSIDE); do \
		echo "lint $$module"; (cd $$module && GOWORK=off '$(CURDIR)/bin/golangci-lint' run ./...); \
	done

bin/golangci-lint: tools/lint/go.mod
	cd tools/lint && GOWORK=off go build -o '$(CURDIR)/$@' github.com/golangci/golangci-lint/v2/cmd/golangci-lint

bin/actionlint: tools/lint/actionlint/go.mod
	cd $(<D) && GOWORK=off go build -o '$(CURDIR)/$@' github.com/rhysd/actionlint/cmd/actionlint

etcd: bin/etcd/etcd bin/etcd/etcdctl bin/etcd/etcdutl ## Build etcd 3.7, etcdctl and etcdutl into bin/etcd

bin/etcd/%: tools/etcd/go.mod
	cd tools/etcd && GOWORK=off go build -o '$(CURDIR)/$@' go.etcd.io/etcd/$(if $(filter etcd,$*),server,$*)/v3

tidy: ## Tidy every go.mod
	@set -e; for module in $(WORKSPACE) $(OUTSIDE) $(PINNED); do (cd $$module && GOWORK=off go mod tidy); done

clean: ## Remove what was built
	rm -rf bin dist reports

include packaging/targets.mk
-include conformance/ecosystem/targets.mk
include conformance/planted/targets.mk
