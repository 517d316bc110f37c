package users

import (
	"context"
	"errors"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// ErrNeedsSnapshot says that only a snapshot can bring the copy's users up to date.
var ErrNeedsSnapshot = errors.New("a password may have changed on the source, and the copy waits for a snapshot")

// Source is a member of the source, with the root role.
type Source interface {
	grpc.ClientConnInterface
	AuthStatus(context.Context) (*pb.AuthStatusResponse, error)
	Roles(ctx context.Context, user string) ([]string, error)
}

// Keeper is the leader's work on users and roles during one term.
type Keeper struct {
	local *local.Cluster
	// SnapshotWanted is raised when [Keeper.Confirm] has work.
	SnapshotWanted wake.Signal

	// writing is held to change the users of either side, and guards the fields below.
	writing *semaphore.Weighted
	// unexplained is the latest auth revision of the source that needs a snapshot.
	unexplained uint64
	// proxies holds the passwords of the users under which requests are forwarded.
	proxies map[string]string
	// closed is the latest closing that was completed.
	closed closedAs
}

// NewKeeper returns the keeper of a term.
func NewKeeper(c *local.Cluster) *Keeper {
	return &Keeper{local: c, SnapshotWanted: wake.NewSignal(), writing: semaphore.NewWeighted(1), proxies: map[string]string{}}
}

func (k *Keeper) exclusively(ctx context.Context, work func() error) error {
	if err := k.writing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer k.writing.Release(1)
	return work()
}

// Current reports whether a view has the users and roles of a source with that status.
func Current(view *auth.View, status *pb.AuthStatusResponse) bool {
	return view.Enabled() == status.Enabled && view.Revision() == max(status.AuthRevision, 1)
}

// Store makes the copy's users and roles those of the source, without a move's own.
func Store(ctx context.Context, c *local.Cluster, at move.Stamp, from auth.State, passwordsUnchecked bool) error {
	from.Users = slices.DeleteFunc(from.Users, func(u *authpb.User) bool { return closing.Reserved(string(u.Name)) })
	from.Roles = slices.DeleteFunc(from.Roles, func(r *authpb.Role) bool { return closing.Reserved(string(r.Name)) })
	stored := move.Auth(from)
	stored.PasswordsUnchecked = passwordsUnchecked
	return c.Propose(ctx, at, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Auth{Auth: stored}})
}

// exported returns this cluster's users and roles, with their hashes.
func exported(c *local.Cluster) (state auth.State, err error) {
	err = storage.Read(c.Machine, func(view backend.View) error {
		state, err = auth.Export(view)
		return err
	})
	return state, err
}
