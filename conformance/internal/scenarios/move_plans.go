package scenarios

import (
	"fmt"

	"github.com/onsi/ginkgo/v2"

	"github.com/rungkv/rung/conformance/internal/faults"
)

// moveSeeds run in the long matrix, beside those of [Subject.Seeds].
var moveSeeds = []uint64{1, 2, 3, 4}

// movePlanSpecs run the random plans for a move.
func (s *suite) movePlanSpecs(origins []origin) {
	space := s.space()
	if space.Moves = true; s.OtherConsensus != "" {
		space.Consensus = append(space.Consensus, s.OtherConsensus)
	}
	register := func(seed uint64, remark string, labels ginkgo.Labels) {
		plan := faults.Generate(seed, space)
		plan.Consensus = s.Consensus
		// The matrix gives a combination every fourth seed.
		s.movePlanSpec(origins[(seed+seed/4)%uint64(len(origins))], fmt.Sprintf("survives the move plan of seed %d%s", seed, remark), labels, plan)
	}
	for _, seed := range moveSeeds {
		register(seed, "", nil)
	}
	for _, seed := range s.Seeds {
		register(seed, ", on request", tags(Plans))
	}
}

func (s *suite) movePlanSpec(from origin, text string, labels ginkgo.Labels, plan faults.Plan) {
	if from.inPlace {
		plan.InPlaceOf(from.etcd)
	} else if from.etcd != "" {
		plan.Move.FromEtcd(from.etcd)
	}
	s.spec(fmt.Sprintf("from %s, %s", from.name, text), append(from.labels(), labels...), func(f *fixture) { runPlan(f, plan, "") })
}
