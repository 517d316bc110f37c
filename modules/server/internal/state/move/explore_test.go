package move

import (
	"slices"
	"strings"
	"testing"
)

// maxStates bounds the memory of a search.
const maxStates = 600_000

var scenarios = map[string]budget{
	"over and back":             {writes: 2, attempts: 2},
	"over, back and over":       {writes: 1, attempts: 3},
	"a member crashes":          {writes: 1, attempts: 2, crashes: 1},
	"a client on the source":    {writes: 1, attempts: 2, direct: 1},
	"a lease":                   {grants: 1, attempts: 2, polls: 1},
	"a promotion during writes": {writes: 2, attempts: 1, direct: 1, promotions: 1},
}

// exploration is the result of a breadth-first search.
type exploration struct {
	states int
	// violation is the first that was found, and trace a shortest way to it.
	violation string
	trace     []string
	// returned says that some world has gone over and come back.
	returned bool
}

func explore(m model, b budget) (e exploration) {
	type origin struct{ parent, event int32 }
	events, worlds, origins := m.events(), []world{newWorld(b)}, []origin{{}}
	seen := map[world]struct{}{worlds[0]: {}}
	var next world
	for i := 0; i < len(worlds); i++ {
		e.returned = e.returned || worlds[i].log.began > 1
		if e.violation = m.violation(worlds[i]); e.violation != "" {
			for at := int32(i); at != 0; at = origins[at].parent {
				e.trace = append(e.trace, events[origins[at].event].name)
			}
			slices.Reverse(e.trace)
			break
		}
		if len(worlds) > maxStates {
			e.violation = "the search is too large"
			break
		}
		for n, event := range events {
			if next = worlds[i]; !event.run(&next) || next == worlds[i] {
				continue
			}
			if _, known := seen[next]; !known {
				seen[next], worlds, origins = struct{}{}, append(worlds, next), append(origins, origin{int32(i), int32(n)})
			}
		}
	}
	e.states = len(worlds)
	return e
}

func TestEveryInterleavingKeepsThePromises(t *testing.T) {
	total := 0
	for name, b := range scenarios {
		e := explore(model{}, b)
		if e.violation != "" {
			t.Errorf("%s: %s:\n\t%s", name, e.violation, strings.Join(e.trace, "\n\t"))
		}
		if b.attempts > 1 && !e.returned {
			t.Errorf("%s: no world went over and came back", name)
		}
		t.Logf("%s: %d states", name, e.states)
		total += e.states
	}
	t.Logf("%d states in all", total)
}

func TestPlantedFaultsAreFound(t *testing.T) {
	for _, c := range []struct {
		flaw      flaw
		budget    budget
		violation string
	}{
		{skippedPromise, budget{writes: 1, attempts: 1}, "the trail broke by itself"},
		{earlyPromise, budget{writes: 1, attempts: 1}, "the trail broke by itself"},
		{forwardsAtStart, budget{writes: 1, attempts: 1, crashes: 1}, "the trail broke by itself"},
		{noSpaceFence, budget{attempts: 1, direct: 1}, "an acknowledged write is lost"},
		{sharedFence, budget{attempts: 2, direct: 1}, "an acknowledged write is lost"},
		{liftBeforeAbort, budget{attempts: 1, direct: 1}, "an acknowledged write is lost"},
		{onlyLatestLifted, budget{attempts: 2}, "writes never go on"},
		{leaseNotReconciled, budget{grants: 1, attempts: 1}, "a lease is lost"},
		{unstampedLeases, budget{grants: 1, attempts: 1, polls: 1}, "a lease is lost"},
		{trustedRevision, budget{writes: 1, attempts: 2, direct: 1}, "an acknowledged write is lost"},
		{writesDuringReturn, budget{grants: 1, attempts: 2}, "a lease is lost"},
		{ackedWithoutCopy, budget{writes: 1, promotions: 1}, "an acknowledged write is lost"},
	} {
		t.Run(string(c.flaw), func(t *testing.T) {
			e := explore(model{c.flaw}, c.budget)
			if e.violation != c.violation {
				t.Fatalf("after %d states the search found %q, and not %q", e.states, e.violation, c.violation)
			}
			t.Logf("%s:\n\t%s", e.violation, strings.Join(e.trace, "\n\t"))
		})
	}
}
