package scenarios

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/onsi/ginkgo/v2"

	"github.com/rungkv/rung/conformance/internal/faults"
)

// inPlacePlanSpecs run the fault plans of a move on members that are swapped. The origins take turns.
func (s *suite) inPlacePlanSpecs(origins []origin) {
	turn := 0
	register := func(text string, labels ginkgo.Labels, plan faults.Plan) {
		turn++
		s.movePlanSpec(origins[turn%len(origins)], text, labels, plan)
	}
	for _, o := range outages {
		register("loses all of Rung "+o.name+", which returns", nil, s.outagePlan(o, turn%3 == 2, false))
	}
	for _, action := range []faults.MoveAction{faults.CutOver, faults.GoBack, faults.FinalizeMove} {
		for _, at := range action.Failpoints() {
			steps := []faults.MoveStep{{Action: faults.Seed}, {Action: faults.CutOver}}
			if action != faults.CutOver {
				steps = append(steps, faults.MoveStep{Action: action})
			}
			steps[len(steps)-1].OnRung = []faults.Fault{{Kind: faults.Failpoint, Victim: faults.Leader, At: at, Lasts: 20 * heartbeat}}
			plan := s.planOfMove(steps)
			plan.Members = 3
			register(fmt.Sprintf("loses nothing when its leader is killed at %s in %q", at, action), nil, plan)
		}
	}

	for draw := range uint64(3) {
		register(fmt.Sprint("loses nothing when either server of a node is killed at a random time in each step, draw ", draw+1), nil, s.randomKills(draw))
	}

	space := s.space()
	space.Moves = true
	for i, seed := range slices.Concat(moveSeeds, s.Seeds) {
		requested := i >= len(moveSeeds)
		turn = int(seed + seed/4)
		register(fmt.Sprintf("survives the move plan of seed %d%s", seed, when(requested, ", on request")), tags(when(requested, Plans)), faults.Generate(seed, space))
	}
}

// randomKills returns a plan with a kill in each step, at times that Ginkgo's seed decides.
func (s *suite) randomKills(draw uint64) faults.Plan {
	// A step of a small store takes some tens of milliseconds.
	const longestStep = 150 * time.Millisecond
	random := rand.New(rand.NewPCG(uint64(ginkgo.GinkgoRandomSeed()), draw))
	kinds := []faults.Kind{faults.Kill, faults.Kill, faults.KillEtcd, faults.KillAll}
	steps := []faults.MoveStep{{Action: faults.Seed}}
	for _, action := range []faults.MoveAction{faults.CutOver, faults.GoBack, faults.CutOver, faults.FinalizeMove} {
		steps = append(steps, faults.MoveStep{Action: action, OnRung: []faults.Fault{{
			Kind: kinds[random.IntN(len(kinds))], Victim: faults.Leader + faults.Pick(random.IntN(4)),
			After: time.Duration(random.Int64N(int64(longestStep))), Lasts: 20 * heartbeat,
		}}})
	}
	plan := s.planOfMove(steps)
	plan.Members = 3
	return plan
}
