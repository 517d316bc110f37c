package follow

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

// follower is a member without a log, which begins with no keys at revision 1.
type follower struct {
	t       *testing.T
	backend backend.Backend
	move    *move.Store
	keys    *mvcc.Store
	leases  *lease.Table
	users   *auth.Store

	// changes counts those in the commands that delete, and staged the commands that continue.
	changes, staged int
}

func newFollower(t *testing.T) *follower {
	state := published.New()
	f := &follower{t: t, backend: backendtest.New(), move: move.NewStore(state), keys: mvcc.New(state), leases: lease.NewTable(state), users: auth.NewStore(state)}
	f.must(f.keys.Load(f.backend))
	t.Cleanup(f.keys.Close)
	f.must(f.apply(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Seed{}}))
	f.must(f.apply(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Piece{Piece: new(recordpb.MovePiece)}}))
	f.must(f.apply(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Seeded{Seeded: &recordpb.MoveSeeded{Pieces: 1, Revision: 1}}}))
	return f
}

func (f *follower) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *follower) apply(c *recordpb.MoveCommand) error {
	var keys *mvcc.Writer
	err := storage.Write(f.backend, func(b backend.Batch) error {
		keys = f.keys.Writer(b)
		data := move.Data{Batch: b, Keys: keys, Leases: f.leases.Writer(), Auth: f.users.Writer(), Members: new(membership.State)}
		if _, err := f.move.Writer().Apply(data, f.move.Current().Command(c).GetMove()); err != nil {
			return err
		}
		return keys.Flush()
	})
	if err != nil {
		return err
	}
	return keys.Publish()
}

// follow mirrors revisions from the second on, which have all come together.
func (f *follower) follow(runs bool, revisions ...[]*mvccpb.KeyValue) {
	f.t.Helper()
	response := new(pb.WatchResponse)
	for i, changed := range revisions {
		for _, kv := range changed {
			if kv.ModRevision = int64(i + 2); kv.Version == 1 {
				kv.CreateRevision = kv.ModRevision
			}
			response.Events = append(response.Events, &mvccpb.Event{Kv: kv})
		}
	}
	encoded, err := proto.Marshal(response)
	f.must(err)
	arrived, err := source.Events(encoded).Revisions()
	f.must(err)
	p := packer{propose: func(part *recordpb.MoveChanges) error {
		for _, c := range part.Changes {
			if c.Version == 0 {
				f.changes++
			}
		}
		if part.More {
			f.staged++
		}
		if size := proto.Size(part); size > commandBytes*3/2 {
			return fmt.Errorf("a command has %d bytes", size)
		}
		return f.apply(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Mirror{Mirror: part}})
	}}
	if runs {
		p.copy = f.keys
	}
	f.must(p.pack(f.t.Context(), arrived))
}

// expect compares what a watcher of the copy gets with the source's revisions.
func (f *follower) expect(revisions ...[]*mvccpb.KeyValue) {
	f.t.Helper()
	cursor := f.keys.Cursor(2)
	for _, want := range append(revisions, nil) {
		revision := cursor.Next()
		got, err := cursor.Take(f.t.Context())
		f.must(err)
		if !slices.EqualFunc(got, want, func(a, b *mvccpb.KeyValue) bool { return proto.Equal(a, b) }) {
			f.t.Fatalf("the %d changes of revision %d are not the source's %d; the move is %+v", len(got), revision, len(want), f.move.Current())
		}
	}
}

const many = 4 * minRun

func key(n int) []byte { return fmt.Appendf(nil, "%05d", n) }

// numbered returns a change for each step-th key of a range.
func numbered(from, to, step int, change func(n int) *mvccpb.KeyValue) (changed []*mvccpb.KeyValue) {
	for n := from; n < to; n += step {
		changed = append(changed, change(n))
	}
	return changed
}

// created attaches every other key to a lease.
func created(n int) *mvccpb.KeyValue {
	return &mvccpb.KeyValue{Key: key(n), Version: 1, Lease: int64(n % 2 * 7)}
}

func deleted(n int) *mvccpb.KeyValue { return &mvccpb.KeyValue{Key: key(n)} }

func TestManyDeletionsGoThroughTheLogAsRuns(t *testing.T) {
	between := []*mvccpb.KeyValue{{Key: append(key(many/2), '+'), Version: 1}}
	again := []*mvccpb.KeyValue{created(many / 2)}
	for name, c := range map[string]struct {
		revision []*mvccpb.KeyValue
		changes  int
	}{
		"a range":                         {numbered(3, many-3, 1, deleted), 1},
		"two ranges, the later first":     {slices.Concat(numbered(many/2, many, 1, deleted), numbered(0, many/3, 1, deleted)), 2},
		"a range around an earlier one":   {slices.Concat(numbered(3000, 3002, 1, deleted), numbered(0, 3000, 1, deleted), numbered(3002, many, 1, deleted)), minRun + 2},
		"a lease":                         {numbered(1, many, 2, deleted), 1},
		"a part of a lease":               {numbered(101, many-100, 2, deleted), 1},
		"scattered keys":                  {numbered(0, many, 2, deleted), many / 2},
		"ranges around a new key":         {slices.Concat(between, numbered(0, many, 1, deleted)), 2},
		"a key of the range is put again": {slices.Concat(numbered(0, many, 1, deleted), again), minRun + 2},
	} {
		for _, runs := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " ", runs), func(t *testing.T) {
				f := newFollower(t)
				revisions := [][]*mvccpb.KeyValue{numbered(0, many, 1, created), c.revision, {created(many)}}
				f.follow(runs, revisions...)
				f.expect(revisions...)
				if runs && f.changes != c.changes || !runs && f.changes < len(c.revision)-1 {
					t.Errorf("%d deletions took %d changes", len(c.revision), f.changes)
				}
			})
		}
	}
}

func TestARunMayBeStagedWithTheRestOfItsRevision(t *testing.T) {
	large := func(n int) *mvccpb.KeyValue {
		return &mvccpb.KeyValue{Key: key(n), Version: 1, Value: []byte(strings.Repeat("v", commandBytes/4))}
	}
	f := newFollower(t)
	revisions := [][]*mvccpb.KeyValue{numbered(0, many, 1, created), slices.Concat(numbered(0, many, 1, deleted), numbered(many, many+10, 1, large)), {created(0)}}
	f.follow(true, revisions...)
	if f.expect(revisions...); f.changes != 1 || f.staged != 2 {
		t.Errorf("%d deletions and %d staged parts", f.changes, f.staged)
	}
}

func TestACopyWithAnotherKeyInARunDiverges(t *testing.T) {
	f := newFollower(t)
	keys := numbered(0, many, 1, created)
	keys[many/2].Key = append(keys[many/2].Key, '+')
	f.follow(true, keys, numbered(0, many, 1, deleted))
	if s := f.move.Current(); s.Phase != move.Diverged || !strings.Contains(s.Reason, string(key(many/2))) {
		t.Errorf("the move is %+v", s)
	}
	f.expect(keys)
}
