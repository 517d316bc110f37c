// Package statetest builds a member's data directory for unit tests, with the
// real state machine and log but no Raft and no network.
package statetest

import (
	"context"
	"errors"
	"log/slog"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/raftlog"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

// Consensus is the module that the directories name.
const Consensus consensus.Name = "scripted"

const term consensus.Term = 2

// Member is an open data directory. Its methods fail the test on any error.
type Member struct {
	machine.Parts
	Machine *machine.Machine
	Dir     *datadir.Dir
	Log     *raftlog.Log

	t        testing.TB
	boot     uint64
	sequence uint64
	closed   bool
	journal  relay
}

// relay passes on to a journal, once there is one.
type relay struct{ to machine.Journal }

func (*relay) Loaded(machine.Step) {}

func (r *relay) Committed(last machine.Step, events []machine.Event) {
	if r.to != nil {
		r.to.Committed(last, events)
	}
}

// StartJournal gives the machine a journal that begins now, as after a restart.
func (m *Member) StartJournal(j machine.Journal) {
	j.Loaded(machine.Step{Index: m.Machine.Position().Index, Revision: m.Keys.Revision()})
	m.journal.to = j
}

// Check fails the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Found makes the only member of a new cluster, at a cluster version.
func Found(t testing.TB, at version.Version) *Member {
	t.Helper()
	dir, err := datadir.OpenNew(nil, t.TempDir())
	Check(t, err)
	gen, err := dir.NewGeneration()
	Check(t, err)
	be, err := backendtest.Driver{}.Open(gen.Path(), backend.Options{})
	Check(t, err)
	b, err := be.Batch()
	Check(t, err)
	state, err := membership.Found(b, "token", []membership.Founder{{Name: "one", PeerURLs: []string{"http://127.0.0.1:2380"}}})
	Check(t, err)
	Check(t, machine.Found(b, state.Voters()))
	Check(t, b.Commit())
	Check(t, be.Close())
	stamp := datadir.Stamp{
		Storage: release.All().Base(), Backend: backendtest.Driver{}.Name(), Consensus: Consensus,
		ClusterID: state.ClusterID, MemberID: state.Members[0].ID,
	}
	Check(t, dir.Create(stamp, gen))
	Check(t, dir.Close())

	m := Open(t, dir.Path())
	m.Apply(m.Cluster(membership.Initialize(at)))
	return m
}

// Open loads a directory as a server would, and applies the rest of its log.
func Open(t testing.TB, path string) *Member {
	t.Helper()
	dir, err := datadir.Open(path, datadir.Wants{Range: release.Stamped().Range()})
	Check(t, err)
	m := &Member{t: t, Dir: dir, Parts: machine.NewParts(release.Stamped(), dir)}
	m.Machine, err = machine.Open(machine.Config{
		Release: release.Stamped(), Dir: dir, Driver: backendtest.Driver{Alias: dir.Stamp().Backend}, Parts: m.Parts,
		OnFailure: func(err error) { t.Error(err) }, Journal: &m.journal, Logger: slog.New(slog.DiscardHandler),
	})
	Check(t, err)
	m.Log, err = raftlog.Open(dir.LogPath(), raftlog.Options{})
	Check(t, err)
	t.Cleanup(m.Close)
	Check(t, consensus.Align(m.Log, m.Machine.Position()))
	m.boot, err = dir.NextBoot(0)
	Check(t, err)
	m.Machine.Answer(machine.Local{Member: dir.Stamp().MemberID, Boot: m.boot, Resolve: func(outcomes []command.Outcome) {
		for _, o := range outcomes {
			if o.Err != nil {
				t.Errorf("command %d was refused: %v", o.Sequence, o.Err)
			}
		}
	}})
	m.Apply()
	return m
}

// Close stops the member. Closing again does nothing.
func (m *Member) Close() {
	if !m.closed {
		m.closed = true
		Check(m.t, errors.Join(m.Machine.Close(context.Background()), m.Log.Close(), m.Dir.Close()))
	}
}

// Append logs one entry for each command, and leaves them unapplied.
func (m *Member) Append(commands ...*recordpb.Command) {
	m.t.Helper()
	for _, c := range commands {
		e, err := command.Seal(c)
		Check(m.t, err)
		m.sequence++
		e.Sequence = m.sequence
		data, err := command.Pack(&recordpb.Proposal{
			Member: uint64(m.Dir.Stamp().MemberID), Boot: m.boot, Floor: m.sequence, Envelopes: []*recordpb.Envelope{e},
		})
		Check(m.t, err)
		Check(m.t, m.Log.Append([]consensus.Record{{Index: m.Log.Bounds().Last + 1, Term: term, Data: data}}))
	}
}

// Apply logs the commands, and applies the log to its end.
func (m *Member) Apply(commands ...*recordpb.Command) {
	m.t.Helper()
	m.Append(commands...)
	for last := m.Log.Bounds().Last; m.Machine.Position().Index < last; {
		records, err := m.Log.Records(m.Machine.Position().Index+1, last+1, 1<<20)
		Check(m.t, err)
		var entries []consensus.Entry
		for _, r := range records {
			entries = append(entries, consensus.Entry{Index: r.Index, Term: r.Term, Command: r.Data})
		}
		Check(m.t, m.Machine.Apply(entries))
	}
}

// Cluster wraps a cluster command that was decided on in the present state.
func (m *Member) Cluster(c *recordpb.ClusterCommand) *recordpb.Command {
	c.Generation = m.Members.Current().Generation
	return &recordpb.Command{Op: &recordpb.Command_Cluster{Cluster: c}}
}

// Compact compacts the store, and waits until the rows are gone.
func (m *Member) Compact(revision int64) {
	m.t.Helper()
	m.Apply(&recordpb.Command{Op: &recordpb.Command_Compact{Compact: &pb.CompactionRequest{Revision: revision}}})
	ctx, cancel := context.WithCancel(m.t.Context())
	done := make(chan error)
	go func() {
		done <- m.Keys.RunCompaction(ctx, m.Machine.UpdateKeys, func() bool { return m.Members.Enabled(release.CompactionHashes) })
	}()
	err := m.Keys.AwaitCompaction(ctx, revision)
	cancel()
	Check(m.t, errors.Join(err, <-done))
}

// Read calls read with the committed state.
func (m *Member) Read(read func(backend.View)) {
	m.t.Helper()
	view, err := m.Machine.View()
	Check(m.t, err)
	defer func() { Check(m.t, view.Close()) }()
	read(view)
}
