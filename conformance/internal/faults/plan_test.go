package faults

import (
	"fmt"
	"hash/fnv"
	"testing"

	"github.com/rungkv/rung/internal/cluster"
)

var releases = []cluster.Release{"3.4", "3.5", "3.6", "3.7"}

func TestSeedsKeepTheirPlans(t *testing.T) {
	const want = 0xbeb1c11122659aa0
	sum := fnv.New64a()
	for seed := range uint64(200) {
		_, _ = fmt.Fprint(sum, Generate(seed, releases))
	}
	if got := sum.Sum64(); got != want {
		t.Errorf("the plans have the sum %#x: the seeds kept in scenarios/plans.go no longer repeat what they found", got)
	}
}

func TestTwoHundredPlansHaveEveryActionFaultAndFailpoint(t *testing.T) {
	actions, kinds, steps := map[Action]bool{}, map[Kind]bool{}, map[cluster.Step]bool{}
	for seed := range uint64(200) {
		for _, step := range Generate(seed, releases).Steps {
			actions[step.Action], kinds[step.Fault.Kind], steps[step.Fault.At] = true, true, true
		}
	}
	if len(actions) != 14 || len(kinds) != 12 {
		t.Errorf("they have only %v and %v", actions, kinds)
	}
	for action, reachable := range failpoints {
		for _, step := range reachable {
			if !steps[step] {
				t.Errorf("none has %s during %s", step, action)
			}
		}
	}
}
