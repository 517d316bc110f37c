package scenarios

import (
	"cmp"
	"fmt"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/internal/cluster"
)

// outage is a moment at which all of Rung is lost: in the last of some steps, at a failpoint if there is one.
type outage struct {
	name  string
	steps []faults.MoveAction
	at    cluster.Step
}

var outages = []outage{
	{"while it seeds", nil, cluster.MovePiece},
	{"while it follows", []faults.MoveAction{faults.CarryOn}, ""},
	{"when a cut-over has closed the source", []faults.MoveAction{faults.CutOver}, cluster.MoveClosed},
	{"when a cut-over holds writes", []faults.MoveAction{faults.CutOver}, cluster.MoveHolding},
	{"when a cut-over has fenced the source", []faults.MoveAction{faults.CutOver}, cluster.MoveFenced},
	{"when a cut-over has just taken over", []faults.MoveAction{faults.CutOver}, cluster.MoveOwned},
	{"while the source trails", []faults.MoveAction{faults.CutOver, faults.CarryOn}, ""},
	{"when a return has drained the trail", []faults.MoveAction{faults.CutOver, faults.GoBack}, cluster.MoveDrained},
	{"when a return has just handed back", []faults.MoveAction{faults.CutOver, faults.GoBack}, cluster.MoveReturned},
	{"when a return has opened the source", []faults.MoveAction{faults.CutOver, faults.GoBack}, cluster.MoveOpened},
	{"in the middle of finalize", []faults.MoveAction{faults.CutOver, faults.FinalizeMove}, cluster.MoveDetached},
}

// moveOutageSpecs lose all of Rung once at each moment. The origins and auth take turns.
func (s *suite) moveOutageSpecs(origins []origin) {
	turn := 0
	for _, abandoned := range []bool{false, true} {
		for _, o := range outages {
			turn++
			a := []access{authOff, authOff, byPassword}[turn%3]
			text := fmt.Sprintf("with %s, loses all of Rung %s, which returns%s", a.name, o.name, when(abandoned, " after the move was abandoned"))
			s.movePlanSpec(origins[turn%len(origins)], text, nil, s.outagePlan(o, a.name == byPassword.name, abandoned))
		}
	}
}

func (s *suite) outagePlan(o outage, auth, abandoned bool) faults.Plan {
	steps := []faults.MoveStep{{Action: faults.Seed}}
	for _, action := range o.steps {
		steps = append(steps, faults.MoveStep{Action: action})
	}
	steps[len(o.steps)].Outage = &faults.Outage{At: o.at, Abandoned: abandoned}
	plan := s.planOfMove(steps)
	if plan.Auth = auth; o.at == cluster.MovePiece {
		plan.Move.Source.Kilobytes = 4000
	}
	return plan
}

// planOfMove returns the plan that takes the steps between two clusters of one.
func (s *suite) planOfMove(steps []faults.MoveStep) faults.Plan {
	source := faults.MoveSource{Members: 1, Release: s.newest(), Consensus: cmp.Or(s.OtherConsensus, s.Consensus)}
	return faults.Plan{
		Backend: s.Backend, Consensus: s.Consensus, Members: 1, Start: s.newest(), Heartbeat: heartbeat,
		Move: &faults.MovePlan{Source: source, Newest: s.newest(), Steps: steps},
	}
}
