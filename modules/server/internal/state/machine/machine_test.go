package machine

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/raftlog"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

// fixture is one of the two founders of a cluster that has no version yet.
type fixture struct {
	*Machine
	t        *testing.T
	parts    Parts
	other    consensus.ID
	outcomes []command.Outcome
	failure  error
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	window := release.Stamped().Range()
	dir := must(datadir.Open(t.TempDir(), datadir.Wants{Range: window}))
	generation, driver := must(dir.NewGeneration()), backendtest.Driver{}
	state := must(driver.Open(generation.Path(), backend.Options{}))
	batch := must(state.Batch())
	voters := must(membership.Found(batch, "", []membership.Founder{
		{Name: "a", PeerURLs: []string{"http://127.0.0.1:1"}}, {Name: "b", PeerURLs: []string{"http://127.0.0.1:2"}},
	})).Voters()
	check(errors.Join(Found(batch, voters), batch.Commit(), state.Close()))
	check(dir.Create(datadir.Stamp{Storage: window.Oldest, Backend: driver.Name(), Consensus: "none", ClusterID: 1, MemberID: voters[0]}, generation))

	r := &fixture{t: t, parts: NewParts(release.Stamped(), dir), other: voters[1]}
	r.Machine = must(Open(Config{
		Release: release.Stamped(), Dir: dir, Driver: driver, Parts: r.parts, Logger: slog.New(slog.DiscardHandler),
		OnFailure: func(err error) { r.failure = err },
	}))
	r.Answer(Local{Member: voters[0], Boot: 1, Resolve: func(o []command.Outcome) { r.outcomes = append(r.outcomes, o...) }})
	t.Cleanup(func() { check(errors.Join(r.Close(context.Background()), dir.Close())) })
	return r
}

func put(key string) *recordpb.Command {
	return &recordpb.Command{Op: &recordpb.Command_Put{Put: &pb.PutRequest{Key: []byte(key)}}}
}

func (r *fixture) entry(member consensus.ID, sequence uint64, e *recordpb.Envelope) []consensus.Entry {
	e.Sequence = sequence
	packed := must(command.Pack(&recordpb.Proposal{Member: uint64(member), Boot: 1, Floor: 1, Envelopes: []*recordpb.Envelope{e}}))
	return []consensus.Entry{{Index: r.Position().Index + 1, Term: 1, Command: packed}}
}

// apply runs one of this member's commands, and returns its client's error.
func (r *fixture) apply(sequence uint64, c *recordpb.Command) error {
	r.t.Helper()
	if err := r.Apply(r.entry(r.local.Member, sequence, must(command.Seal(c)))); err != nil {
		r.t.Fatal(err)
	}
	return r.outcomes[len(r.outcomes)-1].Err
}

func (r *fixture) expectRevision(want int64) {
	r.t.Helper()
	if got := r.parts.Keys.Revision(); got != want {
		r.t.Fatalf("revision %d, want %d", got, want)
	}
}

func TestACommandTakesEffectOnce(t *testing.T) {
	r := newFixture(t)
	replayed := r.entry(r.other, 1, must(command.Seal(put("theirs"))))
	if err := errors.Join(r.Apply(replayed), r.Apply(replayed), r.apply(1, put("ours"))); err != nil {
		t.Fatal(err)
	}
	if len(r.outcomes) != 1 {
		t.Fatalf("%d answers, want one for this member's command", len(r.outcomes))
	}
	_ = r.apply(1, put("ours"))
	r.expectRevision(3)
}

func TestACommandSeenOnlyInASnapshotIsNotRepeated(t *testing.T) {
	ahead, behind := newFixture(t), newFixture(t)
	if err := ahead.apply(1, put("k")); err != nil {
		t.Fatal(err)
	}
	var stream bytes.Buffer
	captured := must(ahead.Snapshot())
	must(captured.WriteTo(&stream))
	if index, held := ahead.SnapshotInTransit(); !held || index != 2 {
		t.Fatalf("the log is held at %d, %t", index, held)
	}
	reader := must(behind.View()) // a slow reader must not hold up the install
	if err := errors.Join(captured.Close(), must(behind.Stage(&stream)).Install(), reader.Close()); err != nil {
		t.Fatal(err)
	}
	if err := behind.apply(1, put("k")); !errors.Is(err, command.ErrOutcomeUnknown) {
		t.Fatalf("got %v", err)
	}
	behind.expectRevision(2)
}

func TestAMemberKilledBeforeItResetsItsLogCanStart(t *testing.T) {
	ahead, behind := newFixture(t), newFixture(t)
	dir := behind.cfg.Dir
	log := must(raftlog.Open(dir.LogPath(), raftlog.Options{}))
	if err := errors.Join(consensus.Align(log, behind.Position()), ahead.apply(1, put("k"))); err != nil {
		t.Fatal(err)
	}
	must(dir.NextBoot(0))
	var stream bytes.Buffer
	captured := must(ahead.Snapshot())
	must(captured.WriteTo(&stream))
	if err := errors.Join(captured.Close(), must(behind.Stage(&stream)).Install()); err != nil {
		t.Fatal(err)
	}
	continues, err := dir.CheckLog(log, behind.Position())
	if err := errors.Join(err, log.Close()); err != nil || continues {
		t.Fatalf("got %t, %v", continues, err)
	}
}

func TestACommandAboveTheClusterVersionIsRefusedUnread(t *testing.T) {
	r := newFixture(t)
	if err := r.Apply(r.entry(r.local.Member, 1, &recordpb.Envelope{Needs: "9.9.0", Command: []byte{0xff}})); err != nil {
		t.Fatal(err)
	}
	if err := r.outcomes[0].Err; status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), "9.9.0") {
		t.Fatalf("got %v", err)
	}
}

func TestAnUnreadableCommandHaltsTheMachine(t *testing.T) {
	checkpoint := must(command.Seal(&recordpb.Command{Op: &recordpb.Command_Lease{Lease: &recordpb.LeaseCommand{
		Op: &recordpb.LeaseCommand_Checkpoint{Checkpoint: new(recordpb.LeaseCheckpoint)},
	}}}))
	if checkpoint.Needs != "3.5.0" {
		t.Fatalf("a checkpoint needs %q", checkpoint.Needs)
	}
	for name, encoded := range map[string][]byte{"garbage": {0xff}, "unknown": {0xfa, 0x07, 0}, "mislabelled": checkpoint.Command} {
		r := newFixture(t)
		if err := r.Apply(r.entry(r.other, 1, &recordpb.Envelope{Command: encoded})); err == nil || r.failure == nil {
			t.Fatalf("%s: the command was skipped", name)
		}
		if err := r.Apply(r.entry(r.other, 2, must(command.Seal(put("k"))))); err == nil || r.Position().Index != 1 {
			t.Fatalf("%s: the machine went on to %d", name, r.Position().Index)
		}
	}
}

func TestARemovedMembersCommandsAreIgnored(t *testing.T) {
	r := newFixture(t)
	remove := &recordpb.Command{Op: &recordpb.Command_Cluster{Cluster: membership.Remove(r.other)}}
	if err := errors.Join(r.apply(1, remove), r.Apply(r.entry(r.other, 1, must(command.Seal(put("k")))))); err != nil {
		t.Fatal(err)
	}
	r.expectRevision(1)
}

func TestAlarmsRefuseCommands(t *testing.T) {
	r := newFixture(t)
	remove := &recordpb.Command{Op: &recordpb.Command_DeleteRange{DeleteRange: &pb.DeleteRangeRequest{Key: []byte("k")}}}
	disarm := func(kind pb.AlarmType) *recordpb.Command {
		c := alarm.Raise(7, kind)
		c.GetAlarm().Action = pb.AlarmRequest_DEACTIVATE
		return c
	}
	for i, step := range []struct {
		command *recordpb.Command
		want    error
	}{
		{alarm.Raise(7, pb.AlarmType_NOSPACE), nil},
		{put("k"), rpctypes.ErrGRPCNoSpace},
		{remove, nil},
		{alarm.Raise(7, pb.AlarmType_CORRUPT), nil},
		{remove, rpctypes.ErrGRPCCorrupt},
		{disarm(pb.AlarmType_CORRUPT), nil},
		{put("k"), rpctypes.ErrGRPCNoSpace},
		{disarm(pb.AlarmType_NOSPACE), nil},
		{put("k"), nil},
	} {
		if err := r.apply(uint64(i+1), step.command); !errors.Is(err, step.want) {
			t.Fatalf("step %d: got %v, want %v", i, err, step.want)
		}
		view := must(r.View())
		stored, err := alarm.Read(view)
		if err := errors.Join(err, view.Close()); err != nil || len(stored) != len(r.parts.Alarms.All()) {
			t.Fatalf("step %d: stored %v, in memory %v, %v", i, stored, r.parts.Alarms.All(), err)
		}
	}
}
