package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/follow"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/gate"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/handover"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/preflight"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/users"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const verifyInterval = 10 * time.Minute

// following is the leader's tasks while the source decides.
type following struct {
	local  *local.Cluster
	source *source.Cluster
	gate   *gate.Gate
	users  *users.Keeper
	seeder *follow.Seeder
	leases follow.Leases
	// works is told when a seeding or the mirror has got going.
	works func()

	// mirrored is the member of the source that the mirror watches, if it does.
	mirrored atomic.Pointer[source.Member]
	// verified is the time of the last comparison that was recorded.
	verified atomic.Pointer[time.Time]
}

func (f *following) copying() gate.Copying {
	return gate.Copying{SameHistory: f.gate.SameHistory(), Mirroring: f.mirrored.Load() != nil}
}

// copy seeds the store if it has to, and otherwise mirrors the source. A seeding goes on
// into the phase Following, until it has passed on what the source changed meanwhile.
func (f *following) copy(ctx context.Context, s move.State) error {
	if s.Phase != move.Seeding {
		return f.mirror(ctx, s)
	}
	began := time.Now()
	err := f.seed(ctx, s)
	if err != nil && time.Since(began) < pollInterval && f.local.State().Continues(s) && !errors.Is(err, move.ErrOvertaken) {
		// No client waits for a seeding, and each try costs the source several requests.
		_ = wake.Sleep(ctx, pollInterval) // the runner looks at ctx
	}
	return err
}

func (f *following) seed(ctx context.Context, s move.State) error {
	if f.local.Parts.Move.Current().Phase == move.None {
		return f.begin(ctx)
	}
	// The snapshot of a closed source has users that nobody can log in as.
	s, err := f.local.States().Await(ctx, func(s move.State) bool { return s.Key == "" })
	if err != nil {
		return err
	}
	m, err := f.source.Pick(ctx, s.Source.ClusterID)
	if err != nil {
		return err
	}
	contact := f.source.Contact()
	usable, cancel := f.source.WhileUsable(ctx, m)
	defer cancel()
	// A copy that the source does not continue is kept for the operator.
	if err := f.compareOnce(usable, s, m); err != nil && !errors.Is(err, rpctypes.ErrGRPCCompacted) {
		return err
	}
	at, err := preflight.Checker{Local: f.local, Source: f.source, Member: m}.CanFollow(ctx, s)
	if err != nil {
		return err
	}
	f.works()
	return f.seeder.Seed(ctx, usable, s, m, at, func() { f.gate.Compared(contact) })
}

func (f *following) begin(ctx context.Context) error {
	// The wait for the feature is short, because a new cluster rises to its version within
	// moments.
	members := f.local.Parts.Members
	rising, cancel := context.WithTimeout(ctx, f.local.RequestTimeout)
	defer cancel()
	if f.local.Await(rising, func() bool { return members.Enabled(release.Moves) }) != nil {
		needed, _ := release.All().Since(release.Moves)
		return fmt.Errorf("following needs cluster version %s, and the cluster is at %s; start every member on that release, and end any hold",
			needed, members.ClusterVersion())
	}
	return follow.Begin(ctx, f.local, move.Stamp{}, false)
}

// compareOnce makes sure that the source continues the copy. A source that was out of
// contact may have been restored, and have gone past the copy's revision again, so all
// keys are compared once in each contact.
func (f *following) compareOnce(ctx context.Context, s move.State, m *source.Member) error {
	contact, copied := f.source.Contact(), f.local.Revision()
	if _, err := verify.Progress(ctx, f.local, s, m); err != nil || f.gate.SameHistory() || !s.Whole || s.Source.ClusterID == 0 {
		return err
	}
	if _, err := verify.Keys(ctx, f.local, m, copied); err != nil {
		return err
	}
	f.gate.Compared(contact)
	return nil
}

func (f *following) mirror(ctx context.Context, s move.State) error {
	m, err := f.source.Pick(ctx, s.Source.ClusterID)
	if err != nil {
		return err
	}
	ctx, stop := f.local.States().While(ctx, func(now move.State) bool { return now.Began == s.Began })
	defer stop()
	usable, cancel := f.source.WhileUsable(ctx, m)
	defer cancel()
	defer f.mirrored.Store(nil)
	if err = f.compareOnce(usable, s, m); err == nil {
		admit := func(ctx context.Context, revision int64) error { return f.gate.AdmitRevision(ctx, m, revision) }
		err = follow.Mirror(usable, f.local, s, m, func() { f.mirrored.Store(m); f.works() }, admit)
	}
	if _, compacted := errors.AsType[source.Compacted](err); compacted || errors.Is(err, rpctypes.ErrGRPCCompacted) ||
		status.Code(err) == codes.OutOfRange && f.skipped(ctx, m) {
		return f.seedAgain(ctx, s)
	}
	if ctx.Err() != nil {
		return move.ErrOvertaken
	}
	if _, diverged := errors.AsType[verify.Divergence](err); diverged || errors.Is(err, move.ErrOvertaken) {
		return err
	}
	return cmp.Or(context.Cause(usable), fmt.Errorf("%s: %s", m.URL, source.Explain(err)))
}

func (f *following) seedAgain(ctx context.Context, s move.State) error {
	f.local.Logger.Warn("the source has compacted past the copy, which has to be seeded again", "revision", f.local.Revision())
	return follow.Begin(ctx, f.local, move.Stamp{Attempt: f.local.State().Attempt, Began: s.Began}, false)
}

// skipped reports whether the source has jumped over the copy's next revision, as a
// Rung does when it is promoted.
func (f *following) skipped(ctx context.Context, m *source.Member) bool {
	_, err := m.Range(ctx, &pb.RangeRequest{Key: []byte{0}, CountOnly: true, Revision: f.local.Revision() + 1})
	return errors.Is(err, rpctypes.ErrGRPCCompacted)
}

// pick returns a member of a source that is known to continue the copy. One that has
// been restored must not take the copy's users and leases back with it.
func (f *following) pick(ctx context.Context, s move.State) (*source.Member, error) {
	const pause = 20 * time.Millisecond
	for {
		m, err := f.source.Pick(ctx, s.Source.ClusterID)
		if err != nil || f.gate.SameHistory() {
			return m, err
		}
		if err := wake.Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

func (f *following) pollLeases(ctx context.Context, s move.State) error {
	m, err := f.pick(ctx, s)
	if err != nil {
		return err
	}
	return f.leases.Poll(ctx, f.local, s, m)
}

func (f *following) pollCompaction(ctx context.Context, s move.State) error {
	m, err := f.pick(ctx, s)
	if err != nil {
		return err
	}
	// A source that has jumped shows it in no watch until its next write.
	if seen, _ := lastSeen(f.source, s); seen-f.local.Revision() >= mvcc.FixedJump && f.skipped(ctx, m) {
		return f.seedAgain(ctx, s)
	}
	return follow.PollCompaction(ctx, f.local, s, m)
}

func (f *following) liftFences(ctx context.Context, s move.State) error {
	m, err := f.source.Pick(ctx, s.Source.ClusterID)
	if err != nil {
		return err
	}
	return handover.LiftFences(ctx, f.local.ID, s, m)
}

// checkAlarms tells the operator why the source refuses the writes that are forwarded.
func (f *following) checkAlarms(ctx context.Context, s move.State) error {
	m, err := f.source.Pick(ctx, s.Source.ClusterID)
	if err != nil {
		return err
	}
	return preflight.Checker{Local: f.local, Source: f.source, Member: m}.Alarms(ctx, s)
}

func (f *following) pollUsers(ctx context.Context, s move.State) error {
	m, err := f.pick(ctx, s)
	if err != nil {
		return err
	}
	ctx, cancel := f.source.WhileUsable(ctx, m)
	defer cancel()
	return f.users.Confirm(ctx, m, func(ctx context.Context) (listed auth.State, err error) {
		err = f.seeder.Scratch.WithSnapshot(ctx, m, func(int64, int64) {}, func(snapshot *backup.Reader) error {
			listed, err = snapshot.Auth(ctx)
			return err
		})
		return listed, err
	})
}

// usable returns a member of a source that is known to continue the copy. Unlike pick it
// does not wait for one, because a client is waiting for the caller.
func (f *following) usable() (*source.Member, error) {
	s := f.local.State()
	m := f.source.Usable(s.Source.ClusterID)
	if m == nil || !s.Phase.Mirrors() || !f.gate.SameHistory() {
		return nil, users.ErrLater
	}
	return m, nil
}

func (f *following) copyUsers(ctx context.Context) error {
	m, err := f.usable()
	if err != nil {
		return err
	}
	return f.users.Copy(ctx, m)
}

func (f *following) changeUsers(ctx context.Context, encoded []byte) error {
	c := new(recordpb.Command)
	if err := proto.Unmarshal(encoded, c); err != nil {
		return err
	}
	m, err := f.usable()
	if err != nil {
		return err
	}
	self, err := credentialsOf(f.source)
	if err != nil {
		return err
	}
	return f.users.Change(ctx, m, self, c)
}

func credentialsOf(src *source.Cluster) (self users.Credentials, err error) {
	self.User, self.Password, err = src.Credentials()
	return self, err
}

func (f *following) proxy(ctx context.Context, roles []string) (users.Credentials, error) {
	m, err := f.usable()
	if err != nil {
		return users.Credentials{}, err
	}
	return f.users.Proxy(ctx, m, roles)
}

func (f *following) verifyIfDue(ctx context.Context, s move.State) error {
	if last := f.verified.Load(); s.Verified > 0 && last != nil && time.Since(*last) < verifyInterval {
		return nil
	}
	m, err := f.pick(ctx, s)
	if err != nil {
		return err
	}
	reached, _, err := f.compare(ctx, s, m)
	if err != nil {
		return err
	}
	return f.record(ctx, s, reached)
}

// compare compares every key at the source's present revision, and counts them.
func (f *following) compare(ctx context.Context, s move.State, m *source.Member) (reached source.Position, keys int, err error) {
	if reached, err = verify.Progress(ctx, f.local, s, m); err != nil {
		return reached, 0, err
	}
	if err := f.local.AwaitCopy(ctx, reached.Revision); err != nil {
		return reached, 0, err
	}
	keys, err = verify.Keys(ctx, f.local, m, reached.Revision)
	return reached, keys, err
}

func (f *following) record(ctx context.Context, s move.State, equal source.Position) error {
	f.verified.Store(new(time.Now()))
	return f.local.Propose(ctx, s.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Verified{
		Verified: &recordpb.MoveVerified{Revision: equal.Revision, SourceIndex: equal.Index},
	}})
}
