package mover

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
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

const (
	renewalsPerTTL = 4
	renewalCheck   = 100 * time.Millisecond
)

// sourceLeases keeps the leases of a trailing source alive, since an expiry there
// would take a revision. A lease is revoked only once the replay has removed its keys.
// Grants and revocations need the trail's write lock.
type sourceLeases struct {
	trail *trail

	mu   sync.Mutex
	byID map[int64]*sourceLease
}

type sourceLease struct {
	// ttl is the time that it was granted for. If this trail did not grant it, that is
	// zero until it is renewed.
	ttl int64
	due time.Time
}

func (t *trail) listLeases(ctx context.Context) (*sourceLeases, error) {
	listing, cancel := t.bounded(ctx)
	defer cancel()
	ids, err := t.source.Leases(listing)
	if err != nil {
		return nil, err
	}
	// Had the source taken over again, these would be its clients' leases.
	if _, err := t.current(ctx); err != nil {
		return nil, err
	}
	s := &sourceLeases{trail: t, byID: make(map[int64]*sourceLease, len(ids))}
	for _, id := range ids {
		s.byID[id] = new(sourceLease)
	}
	return s, nil
}

func anyLease(*sourceLease) bool { return true }

func (s *sourceLeases) keepAlive(ctx context.Context) error {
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

// renewAll fails if the source has lost a lease.
func (s *sourceLeases) renewAll(ctx context.Context) error {
	lost, err := s.renew(ctx, anyLease)
	if err == nil && lost > 0 {
		return fmt.Errorf("%d leases have expired on the source", lost)
	}
	return err
}

// renew forgets the leases that the source has lost, so that they are granted again.
func (s *sourceLeases) renew(ctx context.Context, chosen func(*sourceLease) bool) (lost int, err error) {
	s.mu.Lock()
	leases := maps.Clone(s.byID)
	maps.DeleteFunc(leases, func(_ int64, l *sourceLease) bool { return !chosen(l) })
	s.mu.Unlock()

	ctx, cancel := s.trail.bounded(ctx)
	defer cancel()
	ids, sent := slices.Collect(maps.Keys(leases)), time.Now()
	ttls, err := s.trail.source.Renew(ctx, ids)
	if err != nil {
		return 0, fmt.Errorf("renew the source's leases: %s", explain(err))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, id := range ids {
		l := leases[id]
		l.ttl, l.due = cmp.Or(l.ttl, ttls[i]), renewalDue(sent, ttls[i])
		if ttls[i] == 0 && s.byID[id] == l {
			delete(s.byID, id)
			lost++
		}
	}
	return lost, nil
}

func renewalDue(renewed time.Time, ttl int64) time.Time {
	return renewed.Add(time.Duration(ttl) * time.Second / renewalsPerTTL)
}

// ensure grants a lease that the source lacks. A ttl of zero says that it has
// already ended here.
func (s *sourceLeases) ensure(ctx context.Context, id, ttl int64) error {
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
	} else if l != nil {
		return nil
	}

	ctx, cancel := s.trail.bounded(ctx)
	defer cancel()
	ttl = cmp.Or(ttl, move.AssumedTTL)
	l = &sourceLease{ttl: ttl, due: renewalDue(time.Now(), ttl)}
	if _, err := s.trail.source.Lease.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: ttl}); errors.Is(err, rpctypes.ErrGRPCLeaseExist) {
		l = new(sourceLease)
	} else if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byID[id] = l
	return nil
}

// match gives the source the leases of the state whose keys it has.
func (s *sourceLeases) match(ctx context.Context, ttls map[int64]int64) error {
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
func (s *sourceLeases) revokeIfExactly(ctx context.Context, id int64, deleted []*mvccpb.KeyValue) (revoked bool, err error) {
	if id == 0 || !onlyDeletes(deleted) {
		return false, nil
	}
	ctx, cancel := s.trail.bounded(ctx)
	defer cancel()
	reply, err := s.trail.source.Lease.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: id, Keys: true})
	if err != nil {
		return false, err
	}
	slices.SortFunc(reply.Keys, slices.Compare)
	if !slices.EqualFunc(reply.Keys, deleted, func(key []byte, kv *mvccpb.KeyValue) bool { return slices.Equal(key, kv.Key) }) {
		return false, nil
	}
	// A revocation has no guard, so it must not come from a trail that is over.
	if _, err := s.trail.current(ctx); err != nil {
		return false, err
	}
	_, err = s.trail.source.Lease.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: id})
	if err != nil && !errors.Is(err, rpctypes.ErrGRPCLeaseNotFound) {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byID, id)
	return true, nil
}
