package gate

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/users"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

const (
	copyInterval = 500 * time.Millisecond
	// cutOffElections is how many election timeouts the copy may stand still for want
	// of a source, before the calls that require a leader end.
	cutOffElections = 3

	errNotCompared        NotYet = "this cluster has yet to find out whether its source still has the same history"
	errPermissionsUnknown NotYet = "this cluster cannot learn the present permissions of the one that it follows, and serves nothing until it does"
	errUsersBehind        NotYet = "the users and roles of the cluster that this one follows have changed, and are being copied"
)

// permissions says what the latest check of the source's permissions found.
type permissions int32

const (
	// unchecked permissions are those of a member that has just started, or has just
	// reached the source again.
	unchecked permissions = iota
	copied
	unknown
)

// following is what a member knows while the source decides.
type following struct {
	// compared is the contact in which the source was found to continue the copy.
	compared    atomic.Uint64
	permissions atomic.Int32
	// checkedThrough is a revision of the source, before which the copy has every change to users.
	checkedThrough atomic.Int64
	// mirrored is when the leader last said that it is watching the source.
	mirrored atomic.Pointer[time.Time]

	asking   wake.Shared[Copying]
	checking wake.Shared[struct{}]
}

func (f *following) found() permissions   { return permissions(f.permissions.Load()) }
func (f *following) record(p permissions) { f.permissions.Store(int32(p)) }

func (f *following) blocked() error {
	if f.found() == unknown {
		return errPermissionsUnknown
	}
	return nil
}

// Compared records that the source continues the copy, for as long as a contact lasts.
func (g *Gate) Compared(contact source.Contact) {
	if g.following.compared.Swap(uint64(contact)) != uint64(contact) {
		g.following.permissions.CompareAndSwap(int32(copied), int32(unchecked))
		g.following.checkedThrough.Store(0)
	}
}

// SameHistory reports whether the source that this member reaches continues the copy.
func (g *Gate) SameHistory() bool {
	contact := g.source.Contact()
	return contact != 0 && uint64(contact) == g.following.compared.Load()
}

// Refused records that the source has refused a request of this member's.
func (g *Gate) Refused() { g.following.record(unknown) }

// CutOff reports whether the copy has been without its source for long. To a client,
// that is a member without a leader.
func (g *Gate) CutOff() bool {
	return g.local.State().Phase.Mirrors() && time.Since(*g.following.mirrored.Load()) > copyInterval+cutOffElections*g.local.Election
}

// admitToCopy asks the source nothing while auth is off. Each later request to the
// source is then made in a way that fails once auth is on. Without a source, a copy that
// anyone could read stays readable, like the keys of any member that is cut off.
func (g *Gate) admitToCopy(ctx context.Context) error {
	public := func() bool { return !g.local.Parts.Auth.Enabled() && g.following.found() == copied }
	if public() && g.source.Contact() == 0 {
		return nil
	}
	if err := g.checkHistory(ctx); err != nil || public() {
		return err
	}
	return g.checkPermissions(ctx)
}

// checkHistory fails unless the source is known to continue the copy. It asks the leader,
// because only the leader compares the keys.
func (g *Gate) checkHistory(ctx context.Context) error {
	switch {
	case g.SameHistory():
		return nil
	case g.source.Contact() == 0:
		return g.noSource()
	}
	g.askLeader(ctx)
	if !g.SameHistory() {
		return errNotCompared
	}
	return nil
}

func (g *Gate) noSource() error {
	return NotYet("this cluster follows another, and " + g.source.Unusable(g.local.State().Source.ClusterID).Error())
}

func (g *Gate) askLeader(ctx context.Context) {
	_, _ = g.following.asking.Do(ctx, func() (Copying, error) { // the answer is recorded
		contact := g.source.Contact()
		answer := g.peers.Copying(context.WithoutCancel(ctx))
		if answer.SameHistory && contact != 0 {
			g.Compared(contact)
		}
		if answer.Mirroring {
			g.following.mirrored.Store(new(time.Now()))
		}
		return answer, nil
	})
}

// CheckPermissions asks the source even while auth is off.
func (g *Gate) CheckPermissions(ctx context.Context) error {
	if err := g.checkHistory(ctx); err != nil {
		return err
	}
	return g.checkPermissions(ctx)
}

// checkPermissions succeeds once the copy has every change to users and roles that the
// source had acknowledged before the call.
func (g *Gate) checkPermissions(ctx context.Context) error {
	_, err := g.following.checking.Do(ctx, func() (struct{}, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), g.local.RequestTimeout)
		defer cancel()
		through, err := g.comparePermissions(ctx)
		if err == nil {
			g.following.checkedThrough.Store(through)
			g.following.record(copied)
		} else if g.local.Parts.Auth.Enabled() || source.Refused(err) || errors.Is(err, errUsersBehind) {
			g.following.record(unknown)
		}
		return struct{}{}, err
	})
	if _, worded := errors.AsType[NotYet](err); err != nil && !worded {
		return NotYet("this cluster follows another, and cannot learn its permissions: " + source.Explain(err))
	}
	return err
}

// AdmitRevision returns once the copy may take the changes that m has sent, through a
// revision. The permissions come first, so that no client is shown what was written
// after it lost its right.
func (g *Gate) AdmitRevision(ctx context.Context, m *source.Member, revision int64) error {
	if g.local.State().Key != "" || revision <= g.following.checkedThrough.Load() {
		return nil
	}
	if !g.local.Parts.Auth.Enabled() {
		if err := g.checkAuthOff(ctx, m); !source.Refused(err) {
			return err
		}
	}
	return g.Admit(ctx)
}

// checkAuthOff makes a read, which unlike AuthStatus stays out of the source's log.
func (g *Gate) checkAuthOff(ctx context.Context, m *source.Member) error {
	_, err := m.Anonymous().Range(ctx, &pb.RangeRequest{Key: []byte{0}, CountOnly: true, Serializable: true})
	if source.Refused(err) {
		g.Refused()
	}
	return err
}

// comparePermissions returns the source's revision at the time of the comparison.
func (g *Gate) comparePermissions(ctx context.Context) (int64, error) {
	m := g.source.Usable(g.local.State().Source.ClusterID)
	if m == nil {
		return 0, g.noSource()
	}
	ctx, cancel := g.source.WhileUsable(ctx, m)
	defer cancel()
	// etcd drops a proposal when its leader dies, and says so only after seconds. Every
	// call waits for this one, so it is sent again early.
	early, stop := context.WithTimeout(ctx, g.local.Election)
	defer stop()
	status, err := m.AuthStatus(early)
	if err != nil && early.Err() != nil && ctx.Err() == nil {
		status, err = m.AuthStatus(ctx)
	}
	if err != nil {
		return 0, err
	}
	return status.GetHeader().GetRevision(), g.catchUp(ctx, m, status)
}

// catchUp succeeds if the copy has, or now gets, the users of a source with that status.
func (g *Gate) catchUp(ctx context.Context, m *source.Member, status *pb.AuthStatusResponse) error {
	current := func() bool {
		view := g.local.Parts.Auth.View()
		return users.Current(view, status) || !view.Enabled() && !status.Enabled
	}
	if current() {
		return nil
	}
	if err := g.local.Barrier(ctx); err != nil || current() {
		return err
	}
	// While this cluster closes or opens the source, the changes there are its own.
	if g.local.State().Key != "" {
		if begun, err := closing.Begun(ctx, m); begun || err != nil {
			return err
		}
	}
	if g.peers.CopyUsers(ctx) != nil || g.local.Barrier(ctx) != nil || !current() {
		return errUsersBehind
	}
	return nil
}

// Source returns a member of the source for a client's request in state s, or [NotYet].
func (g *Gate) Source(ctx context.Context, s move.State) (*source.Member, error) {
	if err := g.checkHistory(ctx); err != nil {
		return nil, err
	}
	if g.following.found() != copied {
		if err := g.checkPermissions(ctx); err != nil {
			return nil, err
		}
	}
	switch m := g.source.Usable(s.Source.ClusterID); {
	case m == nil:
		return nil, g.noSource()
	case s.Key == "" && !g.local.Parts.Auth.Enabled():
		return m.Anonymous(), nil
	default:
		return m, nil
	}
}

// watchCopy makes the checks for the calls that stay open, and for those that never
// reach the source.
func (g *Gate) watchCopy(ctx context.Context) {
	g.following.mirrored.Store(new(time.Now()))
	for ctx.Err() == nil {
		g.askLeader(ctx)
		pause := copyInterval
		if g.pollPermissions(ctx); g.following.found() != copied {
			pause = longestPause
		}
		_ = wake.Sleep(ctx, pause) // the loop looks at ctx
	}
}

func (g *Gate) pollPermissions(ctx context.Context) {
	s, found := g.local.State(), g.following.found()
	m := g.source.Usable(s.Source.ClusterID)
	switch {
	case m == nil && g.source.Refuses():
		g.Refused()
	case g.local.Parts.Auth.Enabled() || found == unknown:
		_ = g.checkPermissions(ctx) // the outcome is recorded
	case m == nil:
		if g.source.Probed() {
			g.following.permissions.CompareAndSwap(int32(unchecked), int32(copied))
		}
	case s.Key == "":
		asking, cancel := g.source.WhileUsable(ctx, m)
		defer cancel()
		if g.checkAuthOff(asking, m) == nil {
			g.following.permissions.CompareAndSwap(int32(unchecked), int32(copied))
		}
	}
}
