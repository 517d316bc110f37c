package faults

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/rungkv/rung/internal/cluster"
)

func movePlans(n uint64) (plans []Plan) {
	space := Space{
		Releases: []cluster.Release{"3.6", "3.7", "3.7.100", "3.7.200"}, Backends: []string{"a"}, Consensus: []string{"b"},
		Simulated: true, Moves: true,
	}
	for seed := range n {
		plans = append(plans, Generate(seed, space))
	}
	return plans
}

func TestRandomMovesTakeEveryPassageAndLoseRungInEveryStage(t *testing.T) {
	taken, lost := map[stage]map[MoveAction]bool{}, map[stage]map[bool]bool{}
	for s := range passages {
		taken[s], lost[s] = map[MoveAction]bool{}, map[bool]bool{}
	}
	for _, p := range movePlans(2000) {
		if !p.Move.valid() {
			t.Fatalf("this is not valid: %s", p)
		}
		at := unseeded
		for _, step := range p.Move.Steps {
			if taken[at][step.Action] = true; step.Outage != nil {
				lost[at][step.Outage.Abandoned] = true
			}
			at, _ = step.after(at)
		}
	}
	for s, all := range passages {
		for _, p := range all {
			if !taken[s][p.action] {
				t.Errorf("no plan has the step %q in the stage %s", p.action, s)
			}
		}
		if len(lost[s]) != 2 {
			t.Errorf("in the stage %s, Rung is not lost both with and without abandoning: %v", s, lost[s])
		}
	}
}

func TestMovesInPlaceAreValidAndTakeEveryAction(t *testing.T) {
	taken, kinds := map[MoveAction]bool{}, map[Kind]bool{}
	for _, p := range movePlans(500) {
		if p.InPlaceOf("3.7"); !p.Move.valid() {
			t.Fatalf("this is not valid: %s", p)
		}
		for _, step := range p.Move.Steps {
			taken[step.Action] = true
			for _, f := range step.OnRung {
				kinds[f.Kind] = true
			}
		}
	}
	if len(taken) != len(inPlaceActions) || !kinds[KillEtcd] || !kinds[Failpoint] || kinds[PowerCut] {
		t.Errorf("the plans have the actions %v and the faults %v", taken, kinds)
	}
}

func TestAMoveShrinksToItsSeedingAndSurvivesJSON(t *testing.T) {
	for _, p := range movePlans(100) {
		var read Plan
		text, err := json.Marshal(p)
		if err != nil || json.Unmarshal(text, &read) != nil || read.String() != p.String() {
			t.Fatalf("%s\nwas read as %s (%v)", p, read, err)
		}
		smallest := p
		for shrunk := true; shrunk; {
			shrunk = false
			for smallest = range smallest.Smaller() {
				shrunk = true
				break
			}
		}
		if steps := smallest.Move.Steps; len(steps) != 1 || steps[0].faulty() {
			t.Fatalf("%s\nshrinks only to %s", p, smallest)
		}
		if again, _ := json.Marshal(p); !reflect.DeepEqual(again, text) {
			t.Fatalf("shrinking has changed %s", p)
		}
	}
}
