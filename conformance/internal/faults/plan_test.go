package faults

import (
	"encoding/json"
	"reflect"
	"slices"
	"testing"

	"github.com/rungkv/rung/internal/cluster"
)

var everything = Space{
	Releases: []cluster.Release{"3.4", "3.5", "3.6", "3.7.0", "3.7.100", "3.7.200"},
	Backends: cluster.Backends(), Consensus: cluster.ConsensusModules(), Simulated: true,
}

func TestAPlanSurvivesJSON(t *testing.T) {
	for seed := range uint64(200) {
		text, err := json.Marshal(Generate(seed, everything))
		if err != nil {
			t.Fatal(err)
		}
		var read Plan
		if err := json.Unmarshal(text, &read); err != nil {
			t.Fatal(err)
		}
		if want := Generate(seed, everything); !reflect.DeepEqual(read, want) {
			t.Fatalf("wrote\n%s\nand read\n%s", want, read)
		}
	}
}

func TestPlansHaveEveryActionFaultAndFailpoint(t *testing.T) {
	actions, kinds, steps := map[Action]bool{}, map[Kind]bool{}, map[cluster.Step]bool{}
	for seed := range uint64(10_000) {
		for _, step := range Generate(seed, everything).Steps() {
			actions[step.Action] = true
			for _, f := range step.Faults {
				kinds[f.Kind], steps[f.At] = true, true
			}
		}
	}
	if len(actions) != 30 || len(kinds) != 28 || len(actions) != len(allActions) || len(kinds) != len(allKinds) {
		t.Errorf("they have %d actions and %d kinds of fault: %v and %v", len(actions), len(kinds), actions, kinds)
	}
	for action, reachable := range failpoints {
		for _, step := range reachable {
			if !steps[step] {
				t.Errorf("none has %s during %s", step, action)
			}
		}
	}
}

// checkVersions fails unless each change of version in a plan starts from a release that allows it.
func checkVersions(t *testing.T, p Plan) {
	t.Helper()
	at := p.Start
	for _, sequence := range p.Sequences {
		first := sequence[0]
		if first.Action == Upgrade && first.Release.Compare(at) <= 0 || first.Action == Downgrade && first.Release.Compare(at) >= 0 {
			t.Fatalf("%q comes at %s in\n%s", first, at, p)
		}
		if at = sequence.end(); at == "" {
			t.Fatalf("a sequence settles on nothing in\n%s", p)
		}
	}
}

func TestRealPlansEndOnTheNewestReleaseAndThenTheOldest(t *testing.T) {
	space := everything
	space.Simulated = false
	for seed := range uint64(100) {
		p := Generate(seed, space)
		checkVersions(t, p)
		if last := p.Sequences[len(p.Sequences)-2:]; last[0].end() != "3.7.200" || last[1].end() != "3.4" {
			t.Fatalf("it ends on %s and %s:\n%s", last[0].end(), last[1].end(), p)
		}
	}
}

func TestShrinkingKeepsPlansValidAndEnds(t *testing.T) {
	for seed := range uint64(300) {
		p := Generate(seed, everything)
		if p.Move != nil {
			continue
		}
		for turn := 0; ; turn++ {
			before := p.String()
			smaller := slices.Collect(p.Smaller())
			if p.String() != before || turn > 200 {
				t.Fatalf("shrinking changed its input, or does not end:\n%s", p)
			}
			if len(smaller) == 0 {
				break
			}
			for _, s := range smaller {
				checkVersions(t, s)
			}
			p = smaller[(int(seed)+turn)%len(smaller)]
		}
	}
}
