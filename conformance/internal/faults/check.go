package faults

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rungkv/rung/internal/cluster"
)

// The bounds of a plan that is written by hand.
const (
	mostMembers = 9
	longest     = time.Hour
)

var (
	releaseActions = []Action{Upgrade, UpgradeAndRevert, RollBack, Downgrade, Migrate}
	allActions     = slices.Concat(releaseActions, []Action{
		Cancel, Hold, Finalize, Wait, Restart, Compact, Defragment, MoveLeader, CatchUp, Add, AddLearner, Remove, Revoke,
		Convert, MoveLog, ChangeDisk, Replace, Wipe, PutBack, Damage, BlankLog, Force, Restore, RestoreFromStore, PutAllBack,
	})
	allKinds = append([]Kind{
		Kill, KillAll, Failpoint, Pause, SkewClock, Isolate, Split, Deafen, Mute, CutLink, Delay, Disconnect,
		SlowDisk, HangDisk, FullDisk, FailSyncs, PowerCut, Blackout,
	}, storeKinds...)
	allKeeps = []Keeps{KeepsSome, KeepsStart, KeepsAllButOne}

	clusterSteps = slices.Concat(append(slices.Collect(maps.Values(failpoints)), backupSteps)...)
	moveSteps    = slices.Concat(append(slices.Collect(maps.Values(moveFailpoints)), backupSteps)...)
)

// Check refuses a plan that names something unknown, or whose numbers are out of range. Such a plan would test
// something else than it says. A plan that passes can still ask for what Rung refuses, such as an upgrade to an older release.
func (p Plan) Check(space Space) error {
	err := cmp.Or(
		among("Backend", p.Backend, space.Backends), emptyOrAmong("OtherBackend", p.OtherBackend, space.Backends),
		among("Consensus", p.Consensus, space.Consensus), among("Start", p.Start, space.Releases),
		between("Members", p.Members, 1, mostMembers), between("Heartbeat", p.Heartbeat, 10*time.Millisecond, time.Second),
		between("Writers", p.Load.Writers, 0, 100), between("Registers", p.Load.Registers, 0, 100),
		between("ValueSize", p.Load.ValueSize, 0, 1<<20), between("Interval", p.Load.Interval, time.Millisecond, longest),
		between("Rewind", p.Load.Rewind, 0, longest),
	)
	switch {
	case err != nil:
		return err
	case p.Backup != nil && !space.Simulated:
		return errors.New("it has a Backup, whose store only the simulator has")
	case p.Backup == nil && p.needsBackup():
		return errors.New("it names the store, and has no Backup")
	case p.Move != nil && len(p.Sequences) > 0:
		return errors.New("it has both Sequences and a Move")
	case slices.ContainsFunc(p.Sequences, func(s Sequence) bool { return len(s) == 0 }):
		return errors.New("one of its Sequences has no step")
	case p.Move != nil:
		return p.Move.check(space)
	}
	for i, step := range p.Steps() {
		if err := cmp.Or(step.check(space), between("Spare", step.Spare, 0, p.Members-1)); err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	return nil
}

func (s Step) check(space Space) error {
	problems := []error{
		among("Action", s.Action, allActions), between("Member", int(s.Member), int(Leader), mostMembers-1),
		emptyOrAmong("Release", s.Release, space.Releases), emptyOrAmong("Backend", s.Backend, space.Backends),
		emptyOrAmong("Settles", s.Settles, space.Releases), checkFaults(s.Faults, clusterSteps),
	}
	switch {
	case slices.Contains(releaseActions, s.Action):
		problems = append(problems, among("Release", s.Release, space.Releases))
	case s.Action == Convert:
		problems = append(problems, among("Backend", s.Backend, space.Backends))
	case s.Action == Force && s.Loss == nil:
		problems = append(problems, errors.New("it lacks Loss"))
	case s.Action == Force:
		problems = append(problems, among("Kind", s.Loss.Kind, []Kind{KillAll, Blackout}), between("CutOff", s.Loss.CutOff, 0, longest),
			emptyOrAmong("Keeps", s.Loss.Keeps, allKeeps), emptyOrAmong("At", s.Loss.At, forceSteps))
	}
	if s.Then != nil {
		problems = append(problems, among("Kind", s.Then.Kind, []Kind{KillAll, Blackout}), s.Then.check(clusterSteps))
	}
	return cmp.Or(problems...)
}

func (m *MovePlan) check(space Space) error {
	if (m.Source.Etcd || m.InPlace) && space.Simulated {
		return errors.New("its source is etcd, which the simulator does not have")
	}
	err := cmp.Or(
		between("Source.Members", m.Source.Members, 1, mostMembers), among("Source.Release", m.Source.Release, space.Releases),
		among("Source.Consensus", m.Source.Consensus, space.Consensus), between("Source.Kilobytes", m.Source.Kilobytes, 0, 1<<16),
		among("Newest", m.Newest, space.Releases), between("the number of Steps", len(m.Steps), 1, 1000),
	)
	if err != nil {
		return err
	}
	at := unseeded
	for i, step := range m.Steps {
		if err := step.check(at); err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
		at, _ = step.after(at)
	}
	return nil
}

func (s MoveStep) check(at stage) error {
	var possible []MoveAction
	for _, p := range passages[at] {
		possible = append(possible, p.action)
	}
	if slices.ContainsFunc(s.OnSource, Fault.hitsStore) {
		return errors.New("OnSource names the store, and only Rung has one")
	}
	cut, outage := cmp.Or(s.Cut, &RouteCut{}), cmp.Or(s.Outage, &Outage{})
	return cmp.Or(
		among(fmt.Sprintf("at the stage %s, Action", at), s.Action, possible), checkFaults(s.OnRung, moveSteps), checkFaults(s.OnSource, raiseSteps),
		between("Cut.After", cut.After, 0, longest), between("Cut.Lasts", cut.Lasts, 0, longest), between("Cancelled", s.Cancelled, 0, longest),
		emptyOrAmong("Outage.At", outage.At, moveSteps), between("Outage.Lasts", outage.Lasts, 0, longest),
	)
}

func checkFaults(faults []Fault, steps []cluster.Step) error {
	for i, f := range faults {
		if err := f.check(steps); err != nil {
			return fmt.Errorf("fault %d: %w", i+1, err)
		}
	}
	return nil
}

func (f Fault) check(steps []cluster.Step) error {
	problems := []error{
		among("Kind", f.Kind, allKinds), between("Victim", int(f.Victim), int(Joiner), mostMembers-1),
		between("After", f.After, 0, longest), between("Lasts", f.Lasts, 0, longest),
		emptyOrAmong("Keeps", f.Keeps, allKeeps), between("Count", f.Count, 0, 1_000_000), between("Again", f.Again, 0, 100),
	}
	if f.Kind == Failpoint || f.At != "" {
		problems = append(problems, among("At", f.At, steps))
	}
	if f.Kind != SkewClock {
		problems = append(problems, between("By", f.By, 0, longest))
	}
	return cmp.Or(problems...)
}

func among[T ~string](field string, value T, choices []T) error {
	if slices.Contains(choices, value) {
		return nil
	}
	return fmt.Errorf("%s is %q, and must be one of %q", field, value, slices.Compact(slices.Sorted(slices.Values(choices))))
}

func emptyOrAmong[T ~string](field string, value T, choices []T) error {
	if value == "" {
		return nil
	}
	return among(field, value, choices)
}

func between[T int | time.Duration](field string, value, least, most T) error {
	if value < least || value > most {
		return fmt.Errorf("%s is %v, and must be from %v to %v", field, value, least, most)
	}
	return nil
}
