package trail

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

const (
	renewalsPerTTL = 4
	renewalCheck   = 100 * time.Millisecond
	// A lease that ends on the source earlier than here could give its lock away after
	// the move is abandoned. Abandoning takes longer than shortInterval, so leases are
	// renewed that often, as far as one renewal in each renewalSpacing allows.
	shortInterval  = 2 * time.Second
	renewalSpacing = time.Millisecond
)

type leaseSource interface {
	Leases(context.Context) ([]int64, error)
	Lease(ctx context.Context, id int64, withKeys bool) (*pb.LeaseTimeToLiveResponse, error)
	Renew(ctx context.Context, ids []int64) (source.TTLs, error)
	Grant(ctx context.Context, id, ttl int64) error
	Revoke(ctx context.Context, id int64) error
}

// leases keeps the leases of a trailing source alive, since an expiry there would
// take a revision. A lease is revoked only once the replay has removed its keys.
// Grants and revocations need the trail's write lock.
type leases struct {
	source leaseSource
	// current fails if the trail is over.
	current func(context.Context) error

	mu   sync.Mutex
	byID map[int64]*sourceLease
}

type sourceLease struct {
	// ttl is the time that it was granted for. If this trail did not grant it, that is
	// zero until it is renewed.
	ttl int64
	due time.Time
}

func listLeases(ctx context.Context, m leaseSource, current func(context.Context) error) (*leases, error) {
	ids, err := m.Leases(ctx)
	if err != nil {
		return nil, err
	}
	// The trail must still last after the listing. If the source has taken over again, the
	// leases are its clients', and must be left alone.
	if err := current(ctx); err != nil {
		return nil, err
	}
	s := &leases{source: m, current: current, byID: make(map[int64]*sourceLease, len(ids))}
	for _, id := range ids {
		s.byID[id] = new(sourceLease)
	}
	delete(s.byID, closing.MarkID)
	return s, nil
}

func anyLease(*sourceLease) bool { return true }

func (s *leases) keepAlive(ctx context.Context) error {
	for {
		now := time.Now()
		if _, err := s.renew(ctx, func(l *sourceLease) bool { return l.due.Before(now) }); err != nil {
			return err
		}
		if err := wake.Sleep(ctx, renewalCheck); err != nil {
			return context.Cause(ctx)
		}
	}
}

// renew forgets the leases that the source has lost, so that they are granted again.
func (s *leases) renew(ctx context.Context, chosen func(*sourceLease) bool) (lost int, err error) {
	s.mu.Lock()
	due := maps.Clone(s.byID)
	maps.DeleteFunc(due, func(_ int64, l *sourceLease) bool { return !chosen(l) })
	s.mu.Unlock()

	sent := time.Now()
	ttls, err := s.source.Renew(ctx, slices.Collect(maps.Keys(due)))
	if err != nil {
		return 0, fmt.Errorf("renew the source's leases: %s", source.Explain(err))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, l := range due {
		l.ttl, l.due = cmp.Or(l.ttl, ttls[id]), s.nextRenewal(sent, ttls[id])
		if ttls[id] == 0 && s.byID[id] == l {
			delete(s.byID, id)
			lost++
		}
	}
	return lost, nil
}

// nextRenewal returns when a lease is to be renewed again. The caller holds mu.
func (s *leases) nextRenewal(renewed time.Time, ttl int64) time.Time {
	often := max(shortInterval, time.Duration(len(s.byID))*renewalSpacing)
	return renewed.Add(min(time.Duration(ttl)*time.Second/renewalsPerTTL, often))
}

// ensure grants a lease that the source lacks. A ttl of zero says that it has
// already ended here.
func (s *leases) ensure(ctx context.Context, id, ttl int64) error {
	s.mu.Lock()
	l := s.byID[id]
	changed := l != nil && l.ttl != 0 && ttl != 0 && l.ttl != ttl
	s.mu.Unlock()
	if changed {
		// A client has used the ID again, for another time. If the former lease still has
		// keys, the replay is yet to delete them.
		if revoked, err := s.revokeIfExactly(ctx, id, nil); !revoked {
			return err
		}
	} else if l != nil || id == closing.MarkID && ttl != 0 {
		return nil
	}

	sent, ttl := time.Now(), cmp.Or(ttl, move.AssumedTTL)
	err := s.source.Grant(ctx, id, ttl)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case errors.Is(err, rpctypes.ErrGRPCLeaseExist):
		s.byID[id] = new(sourceLease)
	case err != nil:
		return err
	default:
		s.byID[id] = &sourceLease{ttl: ttl, due: s.nextRenewal(sent, ttl)}
	}
	return nil
}

// match gives the source the leases of the state whose keys it has.
func (s *leases) match(ctx context.Context, ttls source.TTLs) error {
	s.mu.Lock()
	ended := slices.DeleteFunc(slices.Collect(maps.Keys(s.byID)), func(id int64) bool { return ttls[id] != 0 })
	s.mu.Unlock()
	for _, id := range ended {
		if _, err := s.revokeIfExactly(ctx, id, nil); err != nil {
			return err
		}
	}
	for id, ttl := range ttls {
		if err := s.ensure(ctx, id, ttl); err != nil {
			return err
		}
	}
	return nil
}

// revokeIfExactly revokes a lease if that makes exactly the given deletions.
func (s *leases) revokeIfExactly(ctx context.Context, id int64, deleted []*mvccpb.KeyValue) (revoked bool, err error) {
	if id == 0 || !verify.OnlyDeletes(deleted) {
		return false, nil
	}
	reply, err := s.source.Lease(ctx, id, true)
	if err != nil {
		return false, err
	}
	slices.SortFunc(reply.Keys, slices.Compare)
	if !slices.EqualFunc(reply.Keys, deleted, func(key []byte, kv *mvccpb.KeyValue) bool { return slices.Equal(key, kv.Key) }) {
		return false, nil
	}
	// A revocation has no guard, so it must not come from a trail that is over.
	if err := s.current(ctx); err != nil {
		return false, err
	}
	if err := s.source.Revoke(ctx, id); err != nil && !errors.Is(err, rpctypes.ErrGRPCLeaseNotFound) {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byID, id)
	return true, nil
}
