# Random fault plans and planted faults. docs/faults.md describes them.

.PHONY: faults planted

PLANS ?= 200
SEED  ?= 1

faults: test-binaries ## Run PLANS= random fault plans, from SEED= on, over the four combinations
	RUNG_PLANS=$(PLANS) RUNG_SEED=$(SEED) $(GINKGO) --timeout=24h --label-filter=plans ./conformance/matrix

planted: ## Show that the suite catches each planted fault, or those in FAULTS=
	go run ./conformance/planted $(FAULTS)
