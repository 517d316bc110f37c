# The simulation. docs/faults.md describes it.

.PHONY: simulate test-simulation test-replay keep-plan

SIMULATION = go run ./conformance/simulation -backend='$(BACKEND)' -consensus='$(CONSENSUS)'

# A file's name and a sentence go through the environment, since they may hold quotes and dollars.
unexport PLAN FAULT
simulate keep-plan: export PLAN_FILE := $(value PLAN)
keep-plan: export SENTENCE := $(value FAULT)

simulate: ## Simulate SEEDS= (200) fresh seeds, or from SEED= on; SEED= or PLAN= alone replays one with logs
	@$(SIMULATION) -count='$(SEEDS)' -seed='$(SEED)' -plan="$$PLAN_FILE" -steer='$(STEER)' run

test-simulation: ## Simulate fixed seeds and the kept plans; BACKEND= and CONSENSUS= narrow them
	@$(SIMULATION) test

test-replay: ## Show that SEED= has one history in TIMES= (100) runs on each combination
	@$(SIMULATION) -count='$(TIMES)' -seed='$(SEED)' repeat

keep-plan: ## Add the plan in the file PLAN= to the tests, with the sentence FAULT= on what it found
	@$(SIMULATION) -plan="$$PLAN_FILE" -fault="$$SENTENCE" keep
