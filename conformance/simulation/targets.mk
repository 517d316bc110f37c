# The simulation. docs/faults.md describes it.

.PHONY: simulate test-simulation test-replay keep-plan

SIMULATION = go run ./conformance/simulation -backend='$(BACKEND)' -consensus='$(CONSENSUS)'

simulate: ## Simulate SEEDS= (200) fresh seeds, or from SEED= on; SEED= or PLAN= alone replays one with logs
	@$(SIMULATION) -count='$(SEEDS)' -seed='$(SEED)' -plan='$(PLAN)' -steer='$(STEER)' run

test-simulation: ## Simulate fixed seeds and the kept plans; BACKEND= and CONSENSUS= narrow them
	@$(SIMULATION) test

test-replay: ## Show that SEED= has one history in TIMES= (100) runs on each combination
	@$(SIMULATION) -count='$(TIMES)' -seed='$(SEED)' repeat

# The sentence is read from the environment, since it may hold quotes.
keep-plan: ## Add the plan in the file PLAN= to the tests, with the sentence FAULT= on what it found
	@$(SIMULATION) -plan='$(PLAN)' -fault="$$FAULT" keep
