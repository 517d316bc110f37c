package machine

import (
	"bytes"
	"errors"
	"runtime"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// afterEach is an [Observer] that runs while the batch is open.
type afterEach func(refusal error)

func (afterEach) Applying()                                    {}
func (f afterEach) Applied(_ *recordpb.Command, refusal error) { f(refusal) }

// wideBatch is entries that change every part but the move. Some commands need what an
// earlier one has done.
func (r *fixture) wideBatch() []consensus.Entry {
	leased := put("k")
	leased.GetPut().Lease = 7
	return r.entries(
		initialize(),
		&recordpb.Command{Op: &recordpb.Command_Lease{Lease: &recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Grant{Grant: &recordpb.LeaseGrant{Id: 7, Ttl: 60}}}}},
		leased,
		&recordpb.Command{Op: &recordpb.Command_Auth{Auth: &recordpb.AuthCommand{Op: &recordpb.AuthCommand_ExtendTokens{
			ExtendTokens: &recordpb.ExtendTokens{Tokens: []*recordpb.TokenExtension{{Id: 1, Until: 1}}},
		}}}},
		&recordpb.Command{Op: &recordpb.Command_Auth{Auth: &recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleAdd{RoleAdd: &pb.AuthRoleAddRequest{Name: "app"}}}}},
		alarm.Raise(7, pb.AlarmType_NOSPACE),
	)
}

func initialize() *recordpb.Command {
	return &recordpb.Command{Op: &recordpb.Command_Cluster{Cluster: membership.Initialize(release.Stamped().Version())}}
}

func (r *fixture) entries(commands ...*recordpb.Command) (entries []consensus.Entry) {
	for i, c := range commands {
		e := r.entry(r.local.Member, uint64(i+1), must(command.Seal(c)))[0]
		e.Index += consensus.Index(i)
		entries = append(entries, e)
	}
	return entries
}

// signs has a function for each accessor, which reports whether it shows [fixture.wideBatch].
func (r *fixture) signs() map[string]func() bool {
	p := r.parts
	return map[string]func() bool{
		"position": func() bool { return r.Position().Index > 1 },
		"members":  func() bool { return !p.Members.ClusterVersion().IsZero() },
		"alarms":   func() bool { return p.Alarms.Raised(pb.AlarmType_NOSPACE) },
		"roles":    func() bool { return p.Auth.View().Role("app") != nil },
		"tokens":   func() bool { return len(p.Auth.Extensions()) == 1 },
		"lease":    func() bool { return p.Leases.Exists(7) },
		"leases":   func() bool { return p.Leases.Len() == 1 },
		"keys":     func() bool { return p.Keys.Revision() == 2 },
		"rows": func() bool {
			view := must(r.View())
			defer func() { _ = view.Close() }()
			return must(ReadPosition(view)).Index > 1
		},
	}
}

func (r *fixture) expectSigns(when string, want bool) {
	for name, shows := range r.signs() {
		if shows() != want {
			r.t.Errorf("%s: %s shows the batch: %t", when, name, !want)
		}
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestReadersSeeNothingOfAnOpenBatch(t *testing.T) {
	r := newFixture(t)
	_, members := r.parts.Members.Watch()
	users := r.parts.Auth.View().Current().Done()
	r.cfg.Observer = afterEach(func(refusal error) {
		if r.expectSigns("before the commit", false); refusal != nil || closed(members) || closed(users) {
			t.Errorf("refusal %v; told of the members: %t, and of the users: %t", refusal, closed(members), closed(users))
		}
	})
	if err := r.Apply(r.wideBatch()); err != nil || !closed(members) || !closed(users) {
		t.Errorf("got %v; told of the members: %t, and of the users: %t", err, closed(members), closed(users))
	}
	r.expectSigns("after the commit", true)
}

func TestAMoveIsSeenAfterItsCommit(t *testing.T) {
	r := newFixture(t)
	_, changed := r.parts.Move.Watch()
	r.cfg.Observer = afterEach(func(error) {
		if phase := r.parts.Move.Current().Phase; phase != move.None || closed(changed) {
			t.Errorf("before the commit the phase is %s", phase)
		}
	})
	seed := move.Stamp{}.Command(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Seed{}})
	if err := r.Apply(r.entries(initialize(), seed, put("k"))); err != nil {
		t.Fatal(err)
	}
	if phase := r.parts.Move.Current().Phase; phase != move.Seeding || !closed(changed) || !errors.Is(r.outcomes[2].Err, move.ErrNotOwner) {
		t.Errorf("the phase is %s, and the outcomes are %v", phase, r.outcomes)
	}
}

func TestAFailedBatchIsNeverSeen(t *testing.T) {
	var r *fixture
	t.Cleanup(func() { // after the fixture has closed the machine
		if len(r.parts.Alarms.All()) > 0 || r.parts.Leases.Exists(7) {
			t.Error("closing has published the batch")
		}
	})
	r = newFixture(t)
	entries := r.wideBatch()
	if r.Apply(append(entries, consensus.Entry{Index: entries[len(entries)-1].Index + 1, Term: 1, Command: []byte{0xff}})) == nil {
		t.Fatal("a damaged entry was applied")
	}
	r.expectSigns("after the failure", false)
}

func TestAReaderThatSeesAPartSeesAll(t *testing.T) {
	ahead := newFixture(t)
	var stream bytes.Buffer
	if err := ahead.Apply(ahead.wideBatch()); err != nil {
		t.Fatal(err)
	}
	captured := must(ahead.Snapshot())
	must(captured.WriteTo(&stream))
	if err := captured.Close(); err != nil {
		t.Fatal(err)
	}

	for way, change := range map[string]func(*fixture) error{
		"a batch":    func(r *fixture) error { return r.Apply(r.wideBatch()) },
		"a snapshot": func(r *fixture) error { return must(r.Stage(bytes.NewReader(stream.Bytes()))).Install() },
	} {
		for first := range ahead.signs() {
			r := newFixture(t)
			done := make(chan error, 1)
			go func() { done <- change(r) }()
			for shows := r.signs()[first]; !shows() && len(done) == 0; {
				runtime.Gosched()
			}
			r.expectSigns(way+" was seen in "+first, true)
			if err := <-done; err != nil {
				t.Fatal(err)
			}
		}
	}
}
