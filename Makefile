# Run "make help" for the list of targets.

BACKEND   ?=
CONSENSUS ?=
RELEASES  := 3.4.0 3.5.0 3.6.0 3.7.0 3.7.100 3.7.200

# The series of etcd that Rung can replace in place. tools/etcd pins the last, and tools/etcd/vX.Y each of the others.
ETCD_SERIES := 3.5 3.6 3.7

# The commits that users run, the newest first. check-api and the specs of the earlier
# build compare the working tree with the newest, or with the commit FROM=.
RELEASED    := e4706da 07c7587
COMPARED     = $(or $(FROM),$(firstword $(RELEASED)))
EARLIER      = bin/earlier/$(shell git rev-parse --quiet --verify --short=12 '$(COMPARED)^{commit}')
WITH_EARLIER = RUNG_EARLIER=$(EARLIER)/bin/releases

export CGO_ENABLED ?= 0

empty :=
space := $(empty) $(empty)
comma := ,

# A tree without .git may lie inside some other repository.
describe = $(shell test -e .git && git describe --always --dirty $(1) 2>/dev/null || echo unknown)

# The modules of the workspace, and those that are kept out of it so that their
# dependencies cannot move the product's.
WORKSPACE := $(shell sed -n 's|^[[:space:]]*\./||p' go.work)
OUTSIDE   := conformance/example conformance/ecosystem conformance/etcdsuites tools/checkapi tools/image tools/protogen
PINNED    := tools/etcd tools/etcd/v3.5 tools/etcd/v3.6 tools/lint tools/lint/actionlint

SERVER  := ./modules/server/cmd/rung
STAMP   := github.com/rungkv/rung/modules/server/internal/release
COMMIT  := $(call describe,--exclude='*')
LDFLAGS := -s -w -X $(STAMP).commit=$(COMMIT)

# link-series makes 3.7/rung, in the directory $(1), a link to the newest 3.7 release, and so on.
link-series = cd $(1) && for release in $(RELEASES); do mkdir -p $${release%.*} && ln -sf ../$$release/rung $${release%.*}/rung || exit; done

# Naming an engine leaves the other of its kind out of the binary.
BACKENDS          := $(patsubst modules/backend-%,%,$(wildcard modules/backend-*))
CONSENSUS_MODULES := $(patsubst modules/consensus-%,%,$(wildcard modules/consensus-*))
$(if $(filter-out $(BACKENDS),$(BACKEND)),$(error BACKEND must be one of: $(BACKENDS)))
$(if $(filter-out $(CONSENSUS_MODULES),$(CONSENSUS)),$(error CONSENSUS must be one of: $(CONSENSUS_MODULES)))
ENGINES := $(strip $(BACKEND) $(CONSENSUS))
BINARY  := bin/$(subst $(space),-,$(strip rung $(ENGINES)))

GINKGO := go run github.com/onsi/ginkgo/v2/ginkgo --procs=4

.DEFAULT_GOAL := help
.PHONY: help build rungctl releases test-binaries demo demo-move test test-generated test-unit test-race fuzz test-frozen freeze refreeze-continuous test-matrix test-earlier test-in-place test-example engines combinations conformance earlier bench bench-more bench-roll bench-move bench-large bench-strain vet lint generate tidy etcd clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-19s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: rungctl ## Build bin/rung and bin/rungctl; BACKEND= and CONSENSUS= link only those engines
	go build -tags '$(ENGINES)' -ldflags '$(LDFLAGS)' -o $(BINARY) $(SERVER)

rungctl: ## Build only bin/rungctl
	go build -ldflags '$(LDFLAGS)' -o bin/rungctl ./tools/rungctl

releases: $(RELEASES:%=release-%) ## Build every release, as bin/releases/3.7.0/rung and so on; 3.7/rung is the newest 3.7
	@$(call link-series,bin/releases)

release-%:
	go build -ldflags '$(LDFLAGS) -X $(STAMP).stamp=$*' -o bin/releases/$*/rung $(SERVER)

# The suite's binaries can be killed at named steps. "narrow" serves fewer
# releases than the others, to test a cluster outside a binary's window.
test-binaries: rungctl $(RELEASES:%=test-release-%) ## Build the servers that the suites run into bin/test
	go build -tags failpoints -ldflags '-s -w -X $(STAMP).oldest=3.6 -X $(STAMP).stamp=3.7' -o bin/test/narrow/rung $(SERVER)
	@$(call link-series,bin/test)

test-release-%:
	go build -tags failpoints -ldflags '-s -w -X $(STAMP).stamp=$*' -o bin/test/$*/rung $(SERVER)

demo: rungctl releases ## Roll a local cluster from the oldest release to the newest and back, under checked load
	bin/rungctl demo $(BACKEND:%=--backend=%) $(CONSENSUS:%=--consensus=%)

demo-move: rungctl releases bin/etcd/3.7/etcd ## Build etcd, and replace a cluster of it with Rung in place under checked load
	bin/rungctl demo --move-from=bin/etcd/etcd $(BACKEND:%=--backend=%) $(CONSENSUS:%=--consensus=%)

test: test-generated test-unit test-frozen test-simulation test-matrix ## Check the generated code, and run the unit tests, the frozen data, fixed seeds of the simulation and the quick conformance matrix

test-unit: ## Run only the unit tests
	go test $$(go list $(WORKSPACE:%=./%/...) | grep -vE '/conformance/(frozen|matrix|planted/consensus)$$')

test-race: ## Run the unit tests under the race detector, which needs a C compiler
	$(MAKE) test-unit CGO_ENABLED=1 GOFLAGS=-race

fuzz: ## Run every fuzz target for FUZZTIME= (30s)
	@set -e; grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z]*' modules | while IFS=': ' read -r file _ target; do \
		go test ./$$(dirname $$file) -run '^$$' -fuzz "^$$target$$" -fuzztime $(or $(FUZZTIME),30s); \
	done

# Go's test cache does not notice that the servers have been rebuilt.
test-frozen: test-binaries ## Open each release's frozen data directories and backups
	go test -count=1 ./conformance/frozen

freeze: test-binaries earlier ## Write the frozen data that is missing; what exists is never changed
	go run ./conformance/frozen -released=$(EARLIER)/bin/releases

refreeze-continuous: test-binaries ## Write the samples of the continuous backup again; only until its format is frozen
	rm -f conformance/frozen/testdata/continuous/format1-*.tar.gz
	go run ./conformance/frozen

test-matrix: test-binaries ## Run only the quick matrix; BACKEND= and CONSENSUS= narrow it
	$(GINKGO) --label-filter='$(subst $(space), && ,$(strip quick $(ENGINES)))' ./conformance/matrix

test-earlier: test-binaries earlier ## Run the quick specs against the released binaries; BACKEND= and CONSENSUS= narrow them
	$(WITH_EARLIER) $(GINKGO) --label-filter='$(subst $(space), && ,$(strip earlier quick $(ENGINES)))' ./conformance/matrix

test-in-place: rungctl test-release-$(lastword $(RELEASES)) control ## Replace a loaded etcd in place, go back, and stay; BACKEND= and CONSENSUS= choose the engines
	go test -count=1 ./conformance/matrix -args -ginkgo.label-filter='round-trip && $(or $(BACKEND),pebble) && $(or $(CONSENSUS),etcdraft)'

# A store that honours conditional writes, and one that ignores them.
MINIO  := $(or $(shell command -v minio),bin/minio)
RCLONE := $(or $(shell command -v rclone),bin/rclone)

.PHONY: test-s3
test-s3: export RUNG_MINIO = $(abspath $(MINIO))
test-s3: export RUNG_RCLONE = $(abspath $(RCLONE))
test-s3: $(MINIO) $(RCLONE) rungctl test-release-$(lastword $(RELEASES)) ## Test backups against MinIO and rclone, which come from PATH or bin/, or else from conda-forge
	go test -count=1 ./modules/server/internal/base/objectstore
	$(GINKGO) --label-filter='$(subst $(space), && ,$(strip s3 $(ENGINES)))' ./conformance/matrix

bin/minio bin/rclone: bin/%:
	@command -v micromamba >/dev/null || { echo 'put $* on PATH or in bin/, or install micromamba, which fetches it' >&2; exit 2; }
	micromamba create --yes --quiet --prefix '$(CURDIR)/bin/conda/$*' --override-channels --channel conda-forge $(*:minio=minio-server)
	ln -sf conda/$*/bin/$* $@

test-example: ## Give the verdict on the example backend, within the checkout
	cd conformance/example && GOWORK=off go test -count=1 -timeout=30m

# With FROM=, only the specs that need the earlier build run, unless LABELS= asks for more.
# The whole matrix ends with those specs against each older released commit.
conformance: test-binaries etcd control earlier ## Run the whole matrix, the part that LABELS= selects, or rolls with the commit FROM=
	$(WITH_EARLIER) $(GINKGO) --timeout=3h --label-filter='$(or $(LABELS),$(if $(FROM),earlier,all))' ./conformance/matrix
ifeq ($(FROM)$(LABELS),)
	@set -e; for commit in $(filter-out $(COMPARED),$(RELEASED)); do \
		RUNG_REPORTS=$${RUNG_REPORTS:-reports}/$$commit $(MAKE) conformance FROM=$$commit; \
	done
endif

# The earlier commit is unpacked and built once, with its own Makefile.
earlier:
	@test $(EARLIER) != bin/earlier/ || { echo 'git has no commit $(COMPARED); a shallow clone needs "git fetch --unshallow"' >&2; exit 2; }
	@set -e; tree=$(EARLIER); test -e $$tree/bin/complete && exit; \
	rm -rf $$tree; mkdir -p $$tree; git archive $${tree##*/} | tar -x -C $$tree; \
	$(MAKE) -C $$tree releases rungctl COMMIT=$${tree##*/}; touch $$tree/bin/complete

bench: releases control ## Measure speed, restart time and memory beside etcd; BENCH= passes flags
	go run ./tools/bench $(BENCH)

bench-more: releases control ## Measure watchers, leases, chores, disk use and a large migration beside etcd
	go run ./tools/bench -trials=watchers,leases,chores,disk,migration $(BENCH)

bench-roll: rungctl releases control ## Measure 20 round trips from 3.6 to 3.7 and back beside etcd, and rolls with no pause
	go run ./tools/bench -trials=roll,secure-roll,no-pause,sockets,rollout -rounds=20 $(BENCH)

bench-move: releases control ## Measure what clients see of a move from etcd to Rung and back, at 10 MB and 1 GB, of a large delete on the source, and of a replacement in place
	go run ./tools/bench -trials=move-10MB,move-1GB,move-delete,in-place-swapping,in-place-following,in-place-steps $(BENCH)

bench-large: releases ## Take three members with GIB= (12) of data, and with a tenth, through a round trip, a restore and a replacement
	go run ./tools/bench -trials=tenth-size,full-size -gib=$(or $(GIB),12) -rounds=1 -systems=$(or $(BACKEND),pebble)+$(or $(CONSENSUS),etcdraft) $(BENCH)

.PHONY: bench-backup
bench-backup: export RUNG_MINIO = $(abspath $(MINIO))
bench-backup: rungctl releases control bin/etcd/etcdutl $(if $(filter minio,$(STORE)),$(MINIO)) ## Measure the continuous backup's loss, cost, idle uploads, restore and memory, and an undo; STORE=minio uses MinIO, and BENCH= passes flags
	go run ./tools/bench -trials=backup-loss,backup-crash,backup-put,backup-update,backup-idle,backup-restore,backup-memory,undo -rounds=1 \
		-store=$(or $(STORE),directory) -systems=$(or $(BACKEND),pebble)+$(or $(CONSENSUS),etcdraft) $(BENCH)

bench-strain: releases control ## Overload Rung and etcd, and say which targets hold; BENCH= passes flags
	go run ./tools/bench -overloads=all $(BENCH)

engines: ## Link and test each engine that has a folder in modules/
	packaging/engines.sh
	$(MAKE) tidy

# combinations prints the matrix of a workflow.
combinations:
	@echo '{"backend":["$(subst $(space),"$(comma)",$(BACKENDS))"],"consensus":["$(subst $(space),"$(comma)",$(CONSENSUS_MODULES))"]}'

generate: ## Regenerate the protocol buffers, their codec and their version checks
	cd tools/protogen && GOWORK=off go run . '$(CURDIR)/modules/server/internal'

# Go's test cache does not notice a change outside the generator's module.
test-generated: ## Test the generator, and that its output is up to date
	cd tools/protogen && GOWORK=off go test -count=1 .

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

# Every server that is built in the checkout finds bin/etcd/X.Y/etcd.
etcd: $(ETCD_SERIES:%=bin/etcd/%/etcd) bin/etcd/etcdctl bin/etcd/etcdutl ## Build etcd 3.5, 3.6 and 3.7, etcdctl and etcdutl into bin/etcd

bin/etcd/etcd bin/etcd/etcdctl bin/etcd/etcdutl: bin/etcd/%: tools/etcd/go.mod
	cd $(<D) && GOWORK=off go build -o '$(CURDIR)/$@' go.etcd.io/etcd/$(if $(filter etcd,$*),server,$*)/v3

bin/etcd/$(lastword $(ETCD_SERIES))/etcd: bin/etcd/etcd
	mkdir -p $(@D) && ln -sf ../etcd $@

bin/etcd/%/etcd: tools/etcd/v%/go.mod
	cd $(<D) && GOWORK=off go build -o '$(CURDIR)/$@' go.etcd.io/etcd/server/v3

tidy: ## Tidy every go.mod
	@set -e; for module in $(WORKSPACE) $(OUTSIDE) $(PINNED); do (cd $$module && GOWORK=off go mod tidy); done

clean: ## Remove what was built
	rm -rf bin dist reports

include packaging/targets.mk
include packaging/images.mk
-include conformance/ecosystem/targets.mk
include conformance/etcdsuites/targets.mk
include conformance/planted/targets.mk
include conformance/simulation/targets.mk
include tools/checkapi/targets.mk
