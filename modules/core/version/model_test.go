package version_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/downgrade"
	"github.com/rungkv/rung/modules/core/version"
)

var deeper = flag.Int("deeper", 0, "disturbances to add to the budget of every scenario")

// rules is the code under test. A planted fault replaces a part of it.
type rules struct {
	apply               func(version.State, proposal, consensus.Index) version.State
	task                func(version.State, version.Local) version.Step
	settled             func(version.State, consensus.ID, version.Progress) bool
	downgradeSteps      steps
	snapshotSetsStorage bool
}

func realRules() rules {
	r := rules{apply: apply, task: version.State.NextStep, settled: version.State.Settled}
	_ = downgrade.Complete(context.Background(), &r.downgradeSteps, version.Version{}, 0)
	return r
}

// steps records the order in which a member goes down.
type steps []string

func (s *steps) did(step string) error { *s = append(*s, step); return nil }
func (s *steps) Migrate(context.Context, version.Version, consensus.Index) error {
	return s.did("migrate")
}
func (s *steps) CutLog(context.Context, consensus.Index) error { return s.did("cut") }
func (s *steps) Stamp(version.Version) error                   { return s.did("stamp") }

// scenario bounds one search: from its start, every interleaving of the
// cluster's own steps with every sequence of up to budget disturbances.
type scenario struct {
	name    string
	initial []binary
	// then, if set, follows once the new cluster has come to rest.
	then func(*checker, *system)
	// lagging is the number of members that apply late, act late, have their
	// proposals delayed and lose entries in a crash. The others apply and sync
	// at once, and take each step whole, at any time.
	lagging  uint8
	allows   disturbance
	binaries []binary
	budget   uint8
}

func (s scenario) lags(i uint8) bool { return i < s.lagging }

func lastUpgrade(c *checker, w *system) { c.restart(w, 2, recent, w.members[2].applied) }
func goDown(c *checker, w *system)      { c.commit(w, proposal{task: task{action: lower, level: 1}}) }

var (
	two      = []binary{old, recent}
	three    = []binary{old, middle, recent}
	mixed    = []binary{recent, recent, old}
	upgraded = []binary{recent, recent, recent}

	bootstrapping = scenario{"bootstrapping", []binary{recent, middle, recent}, nil, 1, everything, three, 1}
	raising       = scenario{"raising", mixed, lastUpgrade, 1, everything &^ membership, three, 2}
	raisingLate   = scenario{"raising while all lag", mixed, lastUpgrade, 3, everything &^ membership, two, 1}
	reshaping     = scenario{"raising while members change", mixed, lastUpgrade, 1, membership | holds, nil, 2}
	holding       = scenario{"holding and finalizing", mixed, lastUpgrade, 1, holds | timeouts, nil, 5}
	lowering      = scenario{"downgrading", upgraded, goDown, 1, everything &^ membership, two, 2}
	loweringLate  = scenario{"downgrading while all lag", upgraded, goDown, 3, restarts | snapshots | holds, two, 1}
	cancelling    = scenario{"cancelling and downgrading again", upgraded, func(*checker, *system) {}, 1, downgrades | snapshots, nil, 4}
	growing       = scenario{"adding and removing", []binary{recent, old}, func(*checker, *system) {}, 1, membership | restarts | downgrades, two, 3}
)

type checker struct {
	scenario
	states
	// seen says whether the search from each state is finished.
	seen    map[system]bool
	trace   []move
	failure string
}

func (c *checker) fail(format string, args ...any) {
	if c.failure == "" {
		c.failure = fmt.Sprintf(format, args...) + ", after:"
		for _, m := range c.trace {
			c.failure += "\n\t" + m.String()
		}
	}
}

// check returns the number of states reached, and the first failure.
func check(s scenario, r rules) (int, string) {
	c := &checker{scenario: s, seen: map[system]bool{}, states: states{
		rules: r, byText: map[string]stateID{}, next: map[transition]stateID{}, tasks: map[stepInput]task{},
	}}
	var w system
	var ids []consensus.ID
	for i, b := range s.initial {
		w.members[i] = member{stage: running, binary: b, storage: b.oldest}
		ids = append(ids, id(uint8(i)))
	}
	w.log[0] = c.intern(version.Bootstrap(ids...))
	if s.then != nil {
		c.rest(&w)
		s.then(c, &w)
	}
	w.budget = s.budget
	c.explore(w)
	return len(c.seen), c.failure
}

// explore searches depth first. A disturbance spends budget, so a cycle can
// only be made of the cluster's own steps. With no cycle, and every dead end a
// proper finish, the cluster finishes from anywhere under any schedule.
func (c *checker) explore(w system) {
	c.normalize(&w)
	finished, seen := c.seen[w]
	if seen && !finished {
		c.fail("the members can go round in a circle")
	}
	if seen || c.failure != "" {
		return
	}
	c.seen[w] = false
	c.checkSafety(&w)
	atRest := true
	follow := func(m move, next system) {
		atRest = false
		c.trace = append(c.trace, m)
		c.explore(next)
		c.trace = c.trace[:len(c.trace)-1]
	}
	c.progress(&w, follow)
	if atRest {
		c.checkFinished(&w)
		c.checkWayUp(w)
		c.checkWayDown(w)
	}
	c.disturb(&w, follow)
	c.seen[w] = true
}

func (c *checker) checkSafety(w *system) {
	for i := range w.members {
		m := &w.members[i]
		if m.stage != running {
			continue
		}
		switch {
		case m.storage > m.binary.newest:
			c.fail("member %d has a storage version above its binary", i+1)
		case c.holds(w, m) > m.storage || m.log > m.storage:
			c.fail("member %d holds data above its storage version", i+1)
		case m.cleared && c.at(w, w.head).cluster < m.storage && !c.at(w, w.head).Migrating():
			c.fail("member %d was shown as settled, and now refuses the older binary", i+1)
		}
		for place := m.applied + 1; place <= w.head; place++ {
			if c.at(w, place).cluster > m.storage {
				c.fail("the cluster version rose above the storage version of member %d", i+1)
			}
		}
	}
}

// checkFinished checks a state in which nothing more happens by itself.
func (c *checker) checkFinished(w *system) {
	head := c.at(w, w.head)
	lowest, highest := level(len(releases)), level(0)
	for i := range uint8(len(w.members)) {
		m := &w.members[i]
		switch {
		case m.stage == absent || m.stage == removed:
			continue
		case m.stage == added && m.binary.newest < head.cluster:
			// It was turned away, and keeps the version where it is.
			lowest, highest = head.cluster, level(len(releases))
			continue
		case m.stage == running && !head.Settled(id(i), head.Progress(c.stepInput(w, i).local())):
			c.fail("member %d is stuck before it has settled", i+1)
		case m.stage != running && m.binary.oldest <= head.cluster:
			c.fail("member %d is stuck outside a cluster that it can serve", i+1)
		}
		if lowest = min(lowest, m.binary.newest); m.stage == running {
			highest = max(highest, m.binary.newest)
		}
	}
	if head.Downgrading && highest == head.cluster {
		c.fail("the downgrade is stuck although every binary is replaced")
	}
	if !head.Held && !head.Downgrading && head.cluster != lowest {
		c.fail("the cluster is stuck at %s although every member runs %s", head.Cluster, releases[lowest])
	}
}

// rest runs the cluster until nothing more happens.
func (c *checker) rest(w *system) {
	for steps, moved := 0, true; moved && c.failure == ""; steps++ {
		c.normalize(w)
		c.checkSafety(w)
		from := *w
		moved = false
		c.progress(&from, func(_ move, next system) { *w, moved = next, true })
		if steps > 1000 {
			c.fail("the members can go round in a circle")
		}
	}
}

// roll restarts the members one at a time.
func (c *checker) roll(w *system, choose func(binary) binary) {
	for i := range uint8(len(w.members)) {
		if m := w.members[i]; m.stage != absent && m.stage != removed && choose(m.binary) != m.binary {
			if !c.restart(w, i, choose(m.binary), m.applied) {
				c.fail("member %d is stranded: the documented binary refuses its data", i+1)
			}
			c.rest(w)
		}
	}
}

func (c *checker) operate(w *system, d task) {
	c.commit(w, proposal{task: d})
	c.rest(w)
}

// checkWayUp and checkWayDown follow the documented steps.
func (c *checker) checkWayUp(w system) {
	w.budget = 0
	c.operate(&w, task{action: cancel})
	c.roll(&w, func(b binary) binary { return binary{b.oldest, recent.newest} })
	c.operate(&w, task{action: finalize})
	c.checkArrived(&w, recent.newest)
}

func (c *checker) checkWayDown(w system) {
	w.budget = 0
	c.roll(&w, func(b binary) binary { return binary{old.oldest, b.newest} })
	if c.at(&w, w.head).cluster != old.newest {
		c.operate(&w, task{action: cancel})
		c.operate(&w, task{action: lower, level: old.newest})
	}
	c.roll(&w, func(binary) binary { return old })
	c.checkArrived(&w, old.newest)
}

func (c *checker) checkArrived(w *system, at level) {
	c.checkFinished(w)
	outside := slices.ContainsFunc(w.members[:], func(m member) bool { return m.stage == added })
	if head := c.at(w, w.head); head.cluster != at || head.Downgrading || outside {
		c.fail("the documented steps are stuck on the way to %s", releases[at])
	}
}

func TestEveryInterleaving(t *testing.T) {
	for _, s := range []scenario{bootstrapping, raising, raisingLate, reshaping, holding, lowering, loweringLate, cancelling, growing} {
		t.Run(s.name, func(t *testing.T) {
			s.budget = uint8(int(s.budget) + *deeper)
			systems, failure := check(s, realRules())
			if failure != "" {
				t.Fatal(failure)
			}
			t.Logf("%d states", systems)
		})
	}
}

func TestTheModelFindsPlantedFaults(t *testing.T) {
	// instead replaces one transition.
	instead := func(a version.Action, with func(version.State, proposal, consensus.Index) version.State) func(*rules) {
		return func(r *rules) {
			r.apply = func(s version.State, p proposal, at consensus.Index) version.State {
				if p.action == a {
					return with(s, p, at)
				}
				return apply(s, p, at)
			}
		}
	}
	for _, fault := range []struct {
		name     string
		scenario scenario
		plant    func(*rules)
		want     string
	}{
		{"a promise without a stamp", raising, func(r *rules) {
			r.task = func(s version.State, l version.Local) version.Step {
				if s.Raise.Open() {
					l.Storage = s.Raise.Target
				}
				return s.NextStep(l)
			}
		}, "storage version"},
		{"a promise counts for any raise", holding, instead(version.Promise, func(s version.State, p proposal, at consensus.Index) version.State {
			return s.Promise(at, id(p.member), s.Raise)
		}), "storage version"},
		{"a restarted member trusts its old state", raising, func(r *rules) {
			r.task = func(s version.State, l version.Local) version.Step {
				if !l.Announced && s.Cluster.Less(l.Storage) && !s.Migrating() && !s.Raise.Open() {
					return version.Step{Action: version.Retract, Version: s.Cluster}
				}
				return s.NextStep(l)
			}
		}, "storage version"},
		{"the stamp comes before the migration", lowering, func(r *rules) { slices.Reverse(r.downgradeSteps) }, "holds data above"},
		{"the log is not cut", lowering, func(r *rules) { r.downgradeSteps = steps{"migrate", "stamp"} }, "holds data above"},
		{"a cancel does not wait for migrations", cancelling, instead(cancel, func(s version.State, _ proposal, at consensus.Index) version.State {
			for _, m := range s.Members {
				s = s.Migrated(at, m.ID, m.Migrating, s.Cluster)
			}
			return s.Cancel(at)
		}), "counts again"},
		{"a snapshot lowers the storage version", raisingLate, func(r *rules) { r.snapshotSetsStorage = true }, "storage version"},
		{"a joiner that is too new is not recorded", growing, instead(join, func(s version.State, p proposal, at consensus.Index) version.State {
			if s.Cluster.Less(p.binary.span().Oldest) {
				return s
			}
			return apply(s, p, at)
		}), "stuck"},
		{"a joiner that is too old blocks a downgrade", growing, instead(lower, func(s version.State, p proposal, at consensus.Index) version.State {
			if slices.ContainsFunc(s.Members, func(m version.Member) bool { return m.Range.IsZero() }) {
				return s
			}
			return apply(s, p, at)
		}), "stranded"},
		{"a member is settled before it has seen the last raise", holding, func(r *rules) {
			r.settled = func(s version.State, id consensus.ID, its version.Progress) bool {
				its.LastRaise = s.LastRaise
				return s.Settled(id, its)
			}
		}, "shown as settled"},
	} {
		t.Run(fault.name, func(t *testing.T) {
			r := realRules()
			fault.plant(&r)
			_, failure := check(fault.scenario, r)
			if headline, _, _ := strings.Cut(failure, "\n"); !strings.Contains(headline, fault.want) {
				t.Fatalf("want a failure with %q, got %q", fault.want, failure)
			}
		})
	}
}
