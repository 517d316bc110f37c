package check_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/load"
)

// The positions of the operations of sound().
const (
	firstAppend = iota
	firstPut
	goodSwap
	staleSwap
	read
	deletion
	unknownPut
	lateRead
	failedAppend
	lastAppend
)

// sound returns a small history that every checker accepts.
func sound() *load.History {
	const ok, r = load.Acknowledged, "register"
	h := &load.History{
		Operations: []load.Operation{
			firstAppend:  {Kind: load.Append, Key: "a", Value: "a", Outcome: ok, Revision: 3},
			firstPut:     {Kind: load.Put, Key: r, Value: "v1", Outcome: ok, Revision: 4},
			goodSwap:     {Kind: load.Swap, Key: r, Expect: "v1", Value: "v2", Seen: "v1", Outcome: ok, Revision: 5},
			staleSwap:    {Kind: load.Swap, Key: r, Expect: "v1", Value: "v3", Seen: "v2", Outcome: ok, Revision: 5},
			read:         {Kind: load.Get, Key: r, Seen: "v2", Outcome: ok, Revision: 5},
			deletion:     {Kind: load.Delete, Key: r, Seen: "v2", Outcome: ok, Revision: 6},
			unknownPut:   {Kind: load.Put, Key: r, Value: "v4", Outcome: load.Unknown, Error: "timed out"},
			lateRead:     {Kind: load.Get, Key: r, Seen: "v4", Outcome: ok, Revision: 7},
			failedAppend: {Kind: load.Append, Key: "b", Value: "b", Outcome: load.Failed, Error: "denied"},
			lastAppend:   {Kind: load.Append, Key: "c", Value: "c", Outcome: ok, Revision: 8},
		},
		Leases:      []load.Lease{{ID: 1, Key: "leased", Alive: true}},
		ShortLeases: []load.ShortLease{{ID: 2, Promised: 20, Missed: 20}, {ID: 3, Promised: 40}},
	}
	for i := range h.Operations {
		h.Operations[i].Call, h.Operations[i].Return = time.Duration(10*i), time.Duration(10*i+5)
	}
	events := []load.Record{
		{Key: "a", Value: "a", Revision: 3, Version: 1},
		{Key: r, Value: "v1", Revision: 4, Version: 1},
		{Key: r, Value: "v2", Revision: 5, Version: 2},
		{Key: r, Revision: 6},
		{Key: r, Value: "v4", Revision: 7, Version: 1},
		{Key: "c", Value: "c", Revision: 8, Version: 1},
	}
	h.Watches = []load.Watch{
		{Watcher: 0, From: 3, Through: 8, Events: events},
		// This watcher was cancelled by a compaction at 7.
		{Watcher: 1, From: 3, Through: 4, Events: slices.Clone(events[:2])},
		{Watcher: 1, From: 7, Through: 8, Events: slices.Clone(events[4:])},
	}
	h.Final = []load.Record{events[0], events[5], events[4], {Key: "leased", Value: "x", Revision: 2, Version: 1}}
	return h
}

func TestSoundHistoryPasses(t *testing.T) {
	if err := check.History(sound()); err != nil {
		t.Fatal(err)
	}
}

func TestPlantedFaults(t *testing.T) {
	dropEvent := func(i int) func(*load.History) {
		return func(h *load.History) { h.Watches[0].Events = slices.Delete(h.Watches[0].Events, i, i+1) }
	}
	addEvent := func(watch int, event load.Record) func(*load.History) {
		return func(h *load.History) { h.Watches[watch].Events = append(h.Watches[watch].Events, event) }
	}
	tests := []struct {
		name    string
		checker func(*load.History) error
		plant   func(*load.History)
		want    string
	}{
		{"failed requests", check.NoFailures, func(*load.History) {}, "2 found"},
		{"a failed request just after a stop", func(h *load.History) error {
			return check.NoFailuresOutside(h, []load.Span{{From: h.Operations[unknownPut].Return, To: h.Operations[failedAppend].Call - 1}})
		}, func(*load.History) {}, "1 found"},

		{"lost append", check.Writes, func(h *load.History) { h.Final = h.Final[1:] }, "lost: client 0: append a"},
		{"lost register", check.Writes, func(h *load.History) {
			h.Final[2] = load.Record{Key: "register", Value: "v2", Revision: 5, Version: 2}
		}, "lost: client 0: delete"},
		{"changed value", check.Writes, func(h *load.History) { h.Final[0].Value = "z" }, `holds "z"`},
		{"append applied twice", check.Writes, func(h *load.History) { h.Final[0].Version = 2 }, "applied 2 times"},
		{"put applied twice", check.Writes, addEvent(0, load.Record{Key: "register", Value: "v4", Revision: 9, Version: 2}), "revisions 7 and 9"},
		{"failed write applied", check.Writes, func(h *load.History) {
			h.Final = append(h.Final, load.Record{Key: "b", Value: "b", Revision: 9, Version: 1})
		}, "refused, yet applied"},
		{"stale swap applied", check.Writes, addEvent(0, load.Record{Key: "register", Value: "v3", Revision: 9, Version: 2}), "refused, yet applied"},
		{"shared revision", check.Writes, func(h *load.History) { h.Operations[firstPut].Revision = 3 }, "share a revision"},

		{"lost event", check.Watches, dropEvent(2), "missed revision 5"},
		{"lost delete event", check.Watches, dropEvent(3), "missed revision 6"},
		{"lost event of an unknown write", check.Watches, dropEvent(4), "missed revision 7"},
		{"stalled watch", check.Watches, dropEvent(5), "missed revision 8"},
		{"repeated event", check.Watches, addEvent(0, sound().Final[1]), "revision 8 twice"},
		{"event before the start", check.Watches, addEvent(2, sound().Final[0]), "before its start"},
		{"invented event", check.Watches, addEvent(0, load.Record{Key: "z", Value: "z", Revision: 9, Version: 1}), "no client wrote"},
		{"wrong value", check.Watches, func(h *load.History) { h.Watches[0].Events[1].Value = "v2" }, "that revision wrote"},
		{"reordered events", check.Watches, func(h *load.History) { slices.Reverse(h.Watches[0].Events[:2]) }, "revision 3 after 4"},
		{"cancelled watch", check.Watches, func(h *load.History) { h.Watches[0].Error = "denied" }, "ended early: denied"},

		{"expired lease", check.Leases, func(h *load.History) { h.Leases[0].Alive = false }, "expired"},
		{"short lease that ends early", check.Leases, func(h *load.History) { h.ShortLeases[0].Missed = 19 }, "promised until"},
		{"key that outlives its lease", check.Leases, func(h *load.History) { h.ShortLeases[1].Outlived = true }, "outlived"},
		{"lease without its key", check.Leases, func(h *load.History) { h.Final = h.Final[:3] }, "lost its key"},

		{"stale read", check.Linearizable, func(h *load.History) { h.Operations[read].Seen = "v1" }, "no order"},
		{"read from the future", check.Linearizable, func(h *load.History) { h.Operations[read].Seen = "v4" }, "no order"},
		{"two swaps win", check.Linearizable, func(h *load.History) { h.Operations[staleSwap].Seen = "v1" }, "no order"},
		{"read of a failed write", check.Linearizable, func(h *load.History) { h.Operations[unknownPut].Outcome = load.Failed }, "no order"},
		{"stale revision", check.Linearizable, func(h *load.History) { h.Operations[read].Revision = 4 }, "went back"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			h := sound()
			test.plant(h)
			if err := test.checker(h); err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v, want an error with %q", err, test.want)
			}
		})
	}
}

func TestOverlappingReadMaySeeEitherValue(t *testing.T) {
	h := sound()
	h.Operations[read].Seen, h.Operations[read].Revision = "v1", 4
	h.Operations[read].Call = h.Operations[goodSwap].Call
	if err := check.Linearizable(h); err != nil {
		t.Fatal(err)
	}
}

func TestUnseenUnknownWritesKeepTheSearchSmall(t *testing.T) {
	h := sound()
	for i := range 200 {
		h.Operations = append(h.Operations, load.Operation{Kind: load.Put, Key: "register", Value: fmt.Sprint(i), Outcome: load.Unknown})
	}
	h.Operations[read].Seen = "v1"
	if err := check.Linearizable(h); err == nil || !strings.Contains(err.Error(), "no order") {
		t.Fatalf("got %v, want a verdict", err)
	}
	var page bytes.Buffer
	if err := check.Visualize(h, &page); err != nil || !strings.Contains(page.String(), "saw v1") {
		t.Fatalf("the page lacks the stale read (error %v)", err)
	}
}

func TestSameViews(t *testing.T) {
	view := func(name string) check.View {
		return check.View{Member: name, Revision: 9, Keys: []string{"a", "b"}, Leases: []string{"1"}, Members: []string{"x"}, Hash: 5}
	}
	learner := check.View{Member: "m0", Revision: 9, Keys: []string{"a", "b"}, Learner: true}
	if err := check.SameViews([]check.View{learner, view("m1"), view("m2")}); err != nil {
		t.Fatal(err)
	}
	if check.SameViews(nil) == nil {
		t.Error("no members agree")
	}
	for want, plant := range map[string]func(*check.View){
		"and m2 at 8":                    func(v *check.View) { v.Revision = 8 },
		"m1 has, and m2 lacks, key b":    func(v *check.View) { v.Keys = v.Keys[:1] },
		"m2 has, and m1 lacks, lease 2":  func(v *check.View) { v.Leases = append(v.Leases, "2") },
		"m1 has, and m2 lacks, member x": func(v *check.View) { v.Members = nil },
		"m2 has 00000006":                func(v *check.View) { v.Hash = 6 },
		"compacted at 3":                 func(v *check.View) { v.CompactRevision = 3 },
	} {
		views := []check.View{learner, view("m1"), view("m2")}
		plant(&views[2])
		if err := check.SameViews(views); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
