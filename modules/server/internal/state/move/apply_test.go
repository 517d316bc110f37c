package move

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

type (
	cmd     = recordpb.MoveCommand
	changes = []*recordpb.MoveChange
)

// follower is the state of one member, without a log.
type follower struct {
	*Store
	t       *testing.T
	backend backend.Backend
	keys    *mvcc.Store
	leases  *lease.Table
	users   *auth.Store
}

func (f *follower) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func newFollower(t *testing.T) *follower {
	state := published.New()
	f := &follower{Store: NewStore(state), t: t, keys: mvcc.New(state), leases: lease.NewTable(state), users: auth.NewStore(state)}
	var err error
	f.backend, err = backendtest.Driver{}.Open(t.TempDir(), backend.Options{})
	f.must(err)
	f.must(f.keys.Load(f.backend))
	t.Cleanup(func() { f.keys.Close(); f.must(f.backend.Close()) })
	return f
}

// apply runs commands in one batch, each stamped with the state before it, and
// returns their refusals.
func (f *follower) apply(commands ...*cmd) (refusals error) {
	f.t.Helper()
	var keys *mvcc.Writer
	f.must(storage.Write(f.backend, func(b backend.Batch) error {
		keys = f.keys.Writer(b)
		for _, c := range commands {
			_, err := f.Writer().Apply(Data{Batch: b, Keys: keys, Leases: f.leases.Writer(), Auth: f.users.Writer(), Members: new(membership.State)}, f.Writer().Current().Command(c).GetMove())
			if _, refusal := status.FromError(err); !refusal {
				return err
			}
			refusals = errors.Join(refusals, err)
		}
		return keys.Flush()
	}))
	f.must(keys.Publish())
	f.must(storage.Read(f.backend, func(view backend.View) error {
		if stored, err := Read(view); err != nil || fmt.Sprint(stored) != fmt.Sprint(f.Current()) {
			return errors.Join(err, fmt.Errorf("the stored state is %+v, and the published one %+v", stored, f.Current()))
		}
		return nil
	}))
	return refusals
}

func (f *follower) expect(revision int64, want ...string) {
	f.t.Helper()
	reply, err := f.keys.Range(f.t.Context(), &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
	f.must(err)
	var have []string
	for _, kv := range reply.Kvs {
		have = append(have, fmt.Sprintf("%s@%d", kv.Key, kv.ModRevision))
	}
	if reply.Header.Revision != revision || reply.Count != int64(len(want)) || !slices.Equal(have, want) {
		f.t.Fatalf("at revision %d the store counts %d keys, %v; want %v at %d", reply.Header.Revision, reply.Count, have, want, revision)
	}
}

func created(key string, revision int64, sub uint32) *recordpb.MoveChange {
	return &recordpb.MoveChange{Revision: revision, Sub: sub, Key: []byte(key), Version: 1, CreateRevision: revision}
}

func mirrored(more bool, c ...*recordpb.MoveChange) *cmd {
	return &cmd{Op: &recordpb.MoveCommand_Mirror{Mirror: &recordpb.MoveChanges{Changes: c, More: more}}}
}

func seeding(revision int64, c ...*recordpb.MoveChange) []*cmd {
	return []*cmd{
		{Op: &recordpb.MoveCommand_Seed{}},
		{Op: &recordpb.MoveCommand_Piece{Piece: &recordpb.MovePiece{Changes: c}}},
		{Op: &recordpb.MoveCommand_Seeded{Seeded: &recordpb.MoveSeeded{Pieces: 1, Revision: revision}}},
	}
}

func following(t *testing.T) *follower {
	f := newFollower(t)
	f.must(f.apply(seeding(5, created("a", 5, 0))...))
	return f
}

func TestMirrorIgnoresTheOldAndRefusesAGap(t *testing.T) {
	f := following(t)
	for name, c := range map[string]*cmd{
		"a revision":            mirrored(false, created("b", 7, 0)),
		"a revision in between": mirrored(false, created("b", 6, 0), created("c", 8, 0)),
		"the first change":      mirrored(false, created("b", 6, 1)),
		"a change in between":   mirrored(false, created("b", 6, 0), created("c", 6, 2)),
		"a revision, in a part": mirrored(true, created("b", 7, 0)),
	} {
		if err := f.apply(c); err == nil || !strings.Contains(err.Error(), "gap") {
			t.Errorf("without %s: %v", name, err)
		}
		f.expect(5, "a@5")
	}
	f.must(f.apply(mirrored(false, created("old", 5, 0), created("b", 6, 0)), mirrored(false, created("again", 6, 0))))
	f.expect(6, "a@5", "b@6")
}

func TestARevisionInPartsAppearsWhole(t *testing.T) {
	f := following(t)
	f.must(f.apply(mirrored(true, created("b", 6, 0)), mirrored(true, created("c", 6, 1))))
	f.expect(5, "a@5")
	// Another leader starts again, and cuts the revision elsewhere.
	f.must(f.apply(mirrored(true, created("b", 6, 0), created("c", 6, 1))))
	if f.apply(mirrored(false, created("e", 6, 3))) == nil {
		t.Fatal("a revision was applied without one of its parts")
	}
	f.must(f.apply(mirrored(false, created("d", 6, 2), created("e", 7, 0))))
	f.expect(7, "a@5", "b@6", "c@6", "d@6", "e@7")
}

func TestAKeyMayBeDeletedAndPutInDifferentPartsOfARevision(t *testing.T) {
	f := following(t)
	f.must(f.apply(mirrored(true, &recordpb.MoveChange{Revision: 6, Key: []byte("a")}), mirrored(false, created("a", 6, 1))))
	f.expect(6, "a@6")
}

func TestAChangeThatCannotFollowTheCopyDiverges(t *testing.T) {
	for name, c := range map[string]*recordpb.MoveChange{
		"a key that exists is created": created("a", 7, 1),
		"a version is skipped":         {Revision: 7, Sub: 1, Key: []byte("a"), Version: 3, CreateRevision: 5},
		"another create revision":      {Revision: 7, Sub: 1, Key: []byte("a"), Version: 2, CreateRevision: 4},
		"a missing key is deleted":     {Revision: 7, Sub: 1, Key: []byte("z")},
	} {
		t.Run(name, func(t *testing.T) {
			f := following(t)
			f.must(f.apply(mirrored(false, created("b", 6, 0), created("c", 7, 0), c)))
			if s := f.Current(); s.Phase != Diverged || !strings.Contains(s.Reason, "revision 7") {
				t.Fatalf("the state is %+v", s)
			}
			f.expect(6, "a@5", "b@6")
		})
	}
}

func TestSeedingAgainLeavesNothingOfTheFormerCopy(t *testing.T) {
	f := following(t)
	var many changes
	for i := range uint32(5000) {
		many = append(many, created(fmt.Sprint("former ", i), 6, i))
	}
	f.must(f.apply(mirrored(false, many...)))
	// The second seeding ends in the very state from which its batch began.
	for range 2 {
		f.must(f.apply(seeding(3, created("former 7", 3, 0))...))
		f.expect(3, "former 7@3")
	}
	f.must(f.apply(mirrored(false, created("a", 4, 0))))
	f.expect(4, "a@4", "former 7@3")
}

func TestALeaseLastsAsLongAsItsKeys(t *testing.T) {
	f := following(t)
	leased := created("b", 6, 0)
	leased.Lease = 9
	drop := func() *cmd {
		return &cmd{Op: &recordpb.MoveCommand_Leases{Leases: &recordpb.MoveLeases{Drop: []int64{9}}}}
	}
	if f.must(f.apply(mirrored(false, leased), drop())); f.leases.TTL(9) != AssumedTTL {
		t.Fatal("a key has no lease")
	}
	if f.must(f.apply(mirrored(false, &recordpb.MoveChange{Revision: 7, Key: []byte("b")}), drop())); f.leases.Exists(9) {
		t.Fatal("the lease was not dropped")
	}
}

func TestOnlyOneSideTakesWrites(t *testing.T) {
	put := &recordpb.Command{Op: &recordpb.Command_Put{Put: &pb.PutRequest{Key: []byte("a")}}}
	for phase := range Abandoned + 1 {
		s := State{Phase: phase}
		own, sources := s.Admit(put, true) == nil, s.Mirror(Stamp{}) == nil
		if want := slices.Contains([]Phase{None, Trailing, Detached, AwaitingRestore, Finalized}, phase); own != want || own && sources {
			t.Errorf("in the phase %s it takes its own writes: %t, and the source's: %t", phase, own, sources)
		}
	}
}

func TestAClusterWithDataIsNotSeeded(t *testing.T) {
	f := following(t)
	f.must(storage.Write(f.backend, f.Writer().Forget))
	if err := f.apply(seeding(2)[0]); !errors.Is(err, ErrNotEmpty) {
		t.Fatal(err)
	}
	f.expect(5, "a@5")
}

func TestMalformedCommandsAreRefused(t *testing.T) {
	f := following(t)
	for _, c := range []*cmd{
		{}, mirrored(false, created("", 6, 0)),
		{Op: &recordpb.MoveCommand_Leases{Leases: &recordpb.MoveLeases{Set: []*recordpb.LeaseGrant{{Id: 1}}}}},
	} {
		if err := f.apply(c); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%v: %v", c, err)
		}
	}
}
