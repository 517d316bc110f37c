package scenarios

import "github.com/rungkv/rung/conformance/internal/faults"

func (s *suite) lossSpecs() {
	s.spec("has every write of the survivor's log, when the majority is lost under load", nil, func(f *fixture) {
		// A power cut leaves the newest writes to the log alone.
		force := faults.Step{Action: faults.Force, Member: faults.Leader, Loss: &faults.Loss{Kind: faults.Blackout}, Settles: s.newest()}
		runPlan(f, faults.Plan{
			Backend: s.Backend, Consensus: s.Consensus, Members: 3, Start: s.newest(), Heartbeat: heartbeat,
			Load: faults.Shape{ValueSize: smallValues.ValueSize}, Sequences: []faults.Sequence{{force}},
		}, "")
	})
}
