package faults

import (
	"strings"
	"testing"
	"time"
)

func TestGeneratedAndShrunkPlansPassTheCheck(t *testing.T) {
	for seed := range uint64(3000) {
		p := Generate(seed, everything)
		if err := p.Check(everything); err != nil {
			t.Fatalf("%v in\n%s", err, p)
		}
		for smaller := range p.Smaller() {
			if err := smaller.Check(everything); err != nil {
				t.Fatalf("%v in\n%s", err, smaller)
			}
		}
	}
}

func TestTheCheckNamesEachSlip(t *testing.T) {
	move := func(steps ...MoveStep) *MovePlan {
		return &MovePlan{Source: MoveSource{Members: 3, Release: "3.7.0", Consensus: "etcdraft"}, Newest: "3.7.200", Steps: steps}
	}
	for want, slip := range map[string]func(*Plan, *Step, *Fault){
		`Start is "3.9", and must be one of ["3.4"`: func(p *Plan, _ *Step, _ *Fault) { p.Start = "3.9" },
		"Members is 1000":                 func(p *Plan, _ *Step, _ *Fault) { p.Members = 1000 },
		"Heartbeat is 100ns":              func(p *Plan, _ *Step, _ *Fault) { p.Heartbeat = 100 },
		"both Sequences":                  func(p *Plan, _ *Step, _ *Fault) { p.Move = move() },
		`step 1: Action is "reboot"`:      func(_ *Plan, s *Step, _ *Fault) { s.Action = "reboot" },
		`Release is ""`:                   func(_ *Plan, s *Step, _ *Fault) { s.Action = Upgrade },
		"has no step":                     func(p *Plan, _ *Step, _ *Fault) { p.Sequences = append(p.Sequences, nil) },
		"Spare is 7":                      func(_ *Plan, s *Step, _ *Fault) { s.Spare = 7 },
		"it lacks Loss":                   func(_ *Plan, s *Step, _ *Fault) { s.Action = Force },
		`step 1: fault 1: Kind is "kill"`: func(_ *Plan, _ *Step, f *Fault) { f.Kind = "kill" },
		`At is "raise-open"`:              func(_ *Plan, _ *Step, f *Fault) { f.Kind, f.At = Failpoint, "raise-open" },
		"Lasts is -1s":                    func(_ *Plan, _ *Step, f *Fault) { f.Lasts = -time.Second },
		"Victim is 99":                    func(_ *Plan, _ *Step, f *Fault) { f.Victim = 99 },
		`step 2: at the stage following, Action is "go back"`: func(p *Plan, _ *Step, _ *Fault) {
			p.Sequences, p.Move = nil, move(MoveStep{Action: Seed}, MoveStep{Action: GoBack})
		},
	} {
		p := Generate(1, everything)
		p.Move, p.Sequences = nil, []Sequence{{{Action: Wait, Faults: []Fault{{Kind: Kill}}}}}
		step := &p.Sequences[0][0]
		slip(&p, step, &step.Faults[0])
		if err := p.Check(everything); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, and not %q", err, want)
		}
	}
}
