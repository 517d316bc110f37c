package follow

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/errgroup"

	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// leaseRequests bounds the questions about leases that are in flight at once.
const leaseRequests = 16

type leaseDescriber interface {
	Lease(ctx context.Context, id int64, withKeys bool) (*pb.LeaseTimeToLiveResponse, error)
}

// LeaseSource is a member of the source.
type LeaseSource interface {
	verify.Source
	leaseDescriber
	Leases(context.Context) ([]int64, error)
	Revoke(ctx context.Context, id int64) error
}

// Leases copies the source's leases. The zero value is ready to use.
type Leases struct {
	// confirmed holds the leases whose time the source has given as [move.AssumedTTL].
	confirmed map[int64]bool
}

// Poll makes the copy's leases those of the source.
func (l *Leases) Poll(ctx context.Context, c *local.Cluster, s move.State, m LeaseSource) error {
	// The copy's leases are read before the source's are listed. A lease that is stored
	// later may be too new for the listing, and must not be removed.
	stored := c.Parts.Leases.TTLs()
	if _, err := verify.Progress(ctx, c, s, m); err != nil {
		return err
	}
	ids, err := m.Leases(ctx)
	if err != nil {
		return err
	}
	if i := slices.Index(ids, closing.MarkID); i >= 0 {
		// The mark of an earlier abandoning is removed. After its next cut-over, this cluster
		// would take it to mean that the source has been abandoned again.
		if err := m.Revoke(ctx, closing.MarkID); err != nil && !errors.Is(err, rpctypes.ErrGRPCLeaseNotFound) {
			return err
		}
		ids = slices.Delete(ids, i, i+1)
	}
	known := func(id int64) bool { return stored[id] != 0 && (stored[id] != move.AssumedTTL || l.confirmed[id]) }
	ttls, err := grantedTimes(ctx, m, slices.DeleteFunc(slices.Clone(ids), known))
	if err != nil {
		return err
	}
	confirmed := map[int64]bool{}
	for _, id := range ids {
		if known(id) {
			ttls[id] = stored[id]
		}
		if ttls[id] == move.AssumedTTL {
			confirmed[id] = true
		}
	}
	l.confirmed = confirmed
	return c.ChangeLeases(ctx, s.Stamp, stored, ttls)
}

// storeLeasesOf stores the leases that the changes name and the copy lacks, so that no
// key is there without its lease's time.
func storeLeasesOf(ctx context.Context, c *local.Cluster, m leaseDescriber, changes []*recordpb.MoveChange) error {
	lacking := map[int64]bool{}
	for _, change := range changes {
		if change.Lease != 0 && !c.Parts.Leases.Exists(change.Lease) {
			lacking[change.Lease] = true
		}
	}
	if len(lacking) == 0 {
		return nil
	}
	ttls, err := grantedTimes(ctx, m, slices.Collect(maps.Keys(lacking)))
	if err != nil {
		return err
	}
	return StoreLeases(ctx, c, c.State(), ttls)
}

// StoreLeases adds leases that the source had in state s, unless it decides no longer.
func StoreLeases(ctx context.Context, c *local.Cluster, s move.State, ttls source.TTLs) error {
	for {
		err := c.ChangeLeases(ctx, s.Stamp, nil, ttls)
		if !errors.Is(err, move.ErrOvertaken) {
			return err
		}
		// Another attempt has overtaken the command. It is repeated only if the same copy is
		// following again: a cut-over reads the leases itself, and a lease that has ended
		// since must not come back.
		now := c.State()
		if now.Phase != move.Following || now.Began != s.Began || now.Stamp == s.Stamp {
			return nil
		}
		s = now
	}
}

func grantedTimes(ctx context.Context, m leaseDescriber, ids []int64) (source.TTLs, error) {
	var mu sync.Mutex
	ttls := source.TTLs{}
	asking, ctx := errgroup.WithContext(ctx)
	asking.SetLimit(leaseRequests)
	for _, id := range ids {
		asking.Go(func() error {
			reply, err := m.Lease(ctx, id, false)
			mu.Lock()
			defer mu.Unlock()
			if reply.GetGrantedTTL() > 0 {
				ttls[id] = reply.GrantedTTL
			}
			return err
		})
	}
	return ttls, asking.Wait()
}
