package seeds

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// Engines narrows the choice of a seed to a backend, a consensus module or both. A seed
// means one plan only together with them.
type Engines struct{ Backend, Consensus string }

// Check refuses an engine that the simulator lacks.
func (e Engines) Check() error {
	if all := cluster.Backends(); e.Backend != "" && !slices.Contains(all, e.Backend) {
		return fmt.Errorf("the backend is %q, and must be one of: %s", e.Backend, strings.Join(all, ", "))
	}
	if all := cluster.ConsensusModules(); e.Consensus != "" && !slices.Contains(all, e.Consensus) {
		return fmt.Errorf("the consensus module is %q, and must be one of: %s", e.Consensus, strings.Join(all, ", "))
	}
	return nil
}

func (e Engines) String() string { return e.Backend + "+" + e.Consensus }

// Variables returns what a command of make needs to narrow the choice likewise, after a space.
func (e Engines) Variables() (text string) {
	if e.Backend != "" {
		text += " BACKEND=" + e.Backend
	}
	if e.Consensus != "" {
		text += " CONSENSUS=" + e.Consensus
	}
	return text
}

// Combinations returns the pairs of engines that remain.
func (e Engines) Combinations() (all []Engines) {
	space := e.space()
	for _, backend := range space.Backends {
		for _, module := range space.Consensus {
			all = append(all, Engines{backend, module})
		}
	}
	return all
}

func (e Engines) space() faults.Space {
	space := faults.Space{Backends: cluster.Backends(), Consensus: cluster.ConsensusModules(), Simulated: true}
	catalogue := admin.Releases()
	for _, release := range catalogue.Releases() {
		space.Releases = append(space.Releases, cluster.Release(catalogue.Name(release.Version)))
	}
	if e.Backend != "" {
		space.Backends = []string{e.Backend}
	}
	if e.Consensus != "" {
		space.Consensus = []string{e.Consensus}
	}
	return space
}

// CheckPlan refuses a plan that the simulator cannot run.
func CheckPlan(p faults.Plan) error { return p.Check(Engines{}.space()) }

// Plan returns the plan of a seed.
func (e Engines) Plan(seed uint64) faults.Plan { return faults.Generate(seed, e.space()) }

// Plans returns the plans of n seeds in a row.
func (e Engines) Plans(first uint64, n int) iter.Seq[faults.Plan] {
	return func(yield func(faults.Plan) bool) {
		for i := 0; i < n && yield(e.Plan(first+uint64(i))); i++ {
		}
	}
}

// Schedules returns a plan with n seeds, from its own on. The faults stay, and the
// load and the order of everything differ.
func Schedules(plan faults.Plan, n int) iter.Seq[faults.Plan] {
	return func(yield func(faults.Plan) bool) {
		for next, i := plan, 0; i < n && yield(next); i++ {
			next.Seed++
		}
	}
}
