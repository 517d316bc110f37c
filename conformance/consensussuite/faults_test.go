package consensussuite

import (
	"context"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	etcdraft "github.com/rungkv/rung/modules/consensus-etcdraft"
	"github.com/rungkv/rung/modules/core/consensus"
)

// faulty is a sound driver with a fault planted below it or above it.
type faulty struct {
	etcdraft.Driver
	below func(*consensus.Config)
	above func(consensus.Node) consensus.Node
}

func (f faulty) Start(cfg consensus.Config) (consensus.Node, error) {
	if f.below != nil {
		f.below(&cfg)
	}
	node, err := f.Driver.Start(cfg)
	if err == nil && f.above != nil {
		node = f.above(node)
	}
	return node, err
}

type unconfirmedReads struct{ consensus.Node }

func (n unconfirmedReads) ReadIndex(context.Context) (consensus.Index, error) {
	return n.Status().Commit, nil
}

type idleCompact struct{ consensus.Node }

func (idleCompact) Compact(context.Context, consensus.Index) error { return nil }

type idleTransfer struct{ consensus.Node }

func (idleTransfer) Transfer(context.Context, consensus.ID) error { return nil }

type idleSync struct{ consensus.Log }

func (idleSync) Sync() error { return nil }

// rewriting applies something other than what was committed.
type rewriting struct{ consensus.StateMachine }

func (m rewriting) Apply(entries []consensus.Entry) error {
	entries = slices.Clone(entries)
	for i, e := range entries {
		if e.Command != nil {
			entries[i].Command = []byte("something else")
		}
	}
	return m.StateMachine.Apply(entries)
}

type replaying struct{ consensus.StateMachine }

func (m replaying) Apply(entries []consensus.Entry) error {
	return m.StateMachine.Apply(slices.Concat(entries, entries))
}

type leakingSnapshots struct{ consensus.StateMachine }

func (m leakingSnapshots) Snapshot() (consensus.Snapshot, error) {
	if _, err := m.StateMachine.Snapshot(); err != nil {
		return nil, err
	}
	return m.StateMachine.Snapshot()
}

type servingForEver struct{ consensus.Transport }

func (t servingForEver) Serve(h consensus.Handler) func() {
	t.Transport.Serve(h)
	return func() {}
}

// lateVotes syncs only when entries have been appended.
type lateVotes struct {
	consensus.Log
	appended *atomic.Bool
}

func (l lateVotes) Append(records []consensus.Record) error {
	defer l.appended.Store(l.appended.Load() || len(records) > 0)
	return l.Log.Append(records)
}

func (l lateVotes) Sync() error {
	if !l.appended.Swap(false) {
		return nil
	}
	return l.Log.Sync()
}

type shortLengths struct{ consensus.Node }

func (n shortLengths) Propose(command []byte) error {
	if len(command) == 1<<16 {
		command = command[:1<<16-1]
	}
	return n.Node.Propose(command)
}

// sharedSlot passes each proposal through one variable.
type sharedSlot struct {
	consensus.Node
	slot *atomic.Pointer[[]byte]
}

func (n sharedSlot) Propose(command []byte) error {
	n.slot.Store(&command)
	runtime.Gosched()
	return n.Node.Propose(*n.slot.Load())
}

func TestContractCatchesPlantedFaults(t *testing.T) {
	for _, tc := range []struct {
		name, spec, want string
		driver           faulty
	}{
		{"unconfirmed reads", "refuses on a deposed leader", "stale read",
			faulty{above: func(n consensus.Node) consensus.Node { return unconfirmedReads{n} }}},
		{"reads that ignore the majority", "does not count learners", "learners make a majority",
			faulty{above: func(n consensus.Node) consensus.Node { return unconfirmedReads{n} }}},
		{"a log that is never cut", "cuts the log through", "the base of a log that was cut",
			faulty{above: func(n consensus.Node) consensus.Node { return idleCompact{n} }}},
		{"a transfer that only says so", "hands over again", "to equal",
			faulty{above: func(n consensus.Node) consensus.Node { return idleTransfer{n} }}},
		{"no sync", "elects a sole voter", "before syncing it",
			faulty{below: func(cfg *consensus.Config) { cfg.Log = idleSync{cfg.Log} }}},
		{"votes that are not synced", "reports one leader", "have synced a vote",
			faulty{below: func(cfg *consensus.Config) { cfg.Log = lateVotes{cfg.Log, new(atomic.Bool)} }}},
		{"a command that is cut at one size", "carries commands of every size", "command of 65536 bytes",
			faulty{above: func(n consensus.Node) consensus.Node { return shortLengths{n} }}},
		{"proposals that share a variable", "serves every method", "commands of goroutine",
			faulty{above: func(n consensus.Node) consensus.Node { return sharedSlot{n, new(atomic.Pointer[[]byte])} }}},
		{"a member that diverges", "reports one leader", "disagreement",
			faulty{below: func(cfg *consensus.Config) {
				if cfg.ID == 2 {
					cfg.Machine = rewriting{cfg.Machine}
				}
			}}},
		{"entries applied twice", "elects a sole voter", "was given entry",
			faulty{below: func(cfg *consensus.Config) { cfg.Machine = replaying{cfg.Machine} }}},
		{"a leaked snapshot", "adds a member from a state older", "snapshots open",
			faulty{below: func(cfg *consensus.Config) { cfg.Machine = leakingSnapshots{cfg.Machine} }}},
		{"serving after Stop", "refuses to cut past", "still serves",
			faulty{below: func(cfg *consensus.Config) { cfg.Transport = servingForEver{cfg.Transport} }}},
		{"two leaders", "reports one leader", "two leaders",
			faulty{below: func(cfg *consensus.Config) {
				id, announce := cfg.ID, cfg.OnLeader
				cfg.OnLeader = func(_ consensus.ID, term consensus.Term) { announce(id, term) }
			}}},
		{"a failure kept secret", "reports a failed Apply", "OnFailure is called",
			faulty{below: func(cfg *consensus.Config) { cfg.OnFailure = func(error) {} }}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := findSpec(t, tc.spec)
			if tc.want == "OnFailure is called" { // Only a timeout shows this one.
				body := s.body
				s.body = func(c *cluster) {
					c.timeout = 2 * time.Second
					body(c)
				}
			}
			if got := failureOf(s, tc.driver); !strings.Contains(got, tc.want) {
				t.Errorf("the spec's failure is %q, want one with %q", got, tc.want)
			}
		})
	}
}

func findSpec(t *testing.T, prefix string) spec {
	t.Helper()
	for _, topic := range contract {
		for _, s := range topic.specs {
			if strings.HasPrefix(s.name, prefix) {
				return s
			}
		}
	}
	t.Fatalf("no spec starts with %q", prefix)
	return spec{}
}

// failureOf runs a spec, and returns how it failed.
func failureOf(s spec, driver consensus.Driver) (message string) {
	defer func() {
		if cause := recover(); cause != nil && message == "" {
			panic(cause)
		}
	}()
	s.run(func(failure string, _ ...int) {
		message = failure
		panic(failure)
	}, driver, io.Discard, 1, 0)
	return ""
}
