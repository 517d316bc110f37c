# Random fault plans and planted faults. docs/faults.md describes them.

.PHONY: faults planted simulate-planted test-verdict

PLANS ?= 200
FAULTS ?= $(FAULT)

faults: test-binaries earlier ## Run PLANS= random fault plans, from SEED= on, over the four combinations
	$(WITH_EARLIER) RUNG_PLANS=$(PLANS) RUNG_SEED=$(or $(SEED),1) $(GINKGO) --timeout=24h --label-filter=plans ./conformance/matrix

planted: ## Show that the suite catches each planted fault, or those in FAULTS=
	go run ./conformance/planted $(FAULTS)

simulate-planted: ## Show that random seeds find each planted fault, or those in FAULTS=; SEED= alone replays one with logs
	@go run ./conformance/planted -simulate -backend='$(BACKEND)' -consensus='$(CONSENSUS)' -seed='$(SEED)' -seeds='$(SEEDS)' $(FAULTS)

test-verdict: ## Show that the verdict catches each fault that is planted in an engine, or those in FAULTS=
	go run ./conformance/planted -engines $(FAULTS)
