package lease

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Keys lists the keys attached to a lease in the local state.
type Keys = func(id int64) ([][]byte, error)

// Permissions decides whether a caller may use all of a lease's keys. It lists
// them only if it has to.
type Permissions interface {
	CheckLeaseRead(caller *recordpb.Caller, id int64, keys Keys) error
	CheckLeaseWrite(caller *recordpb.Caller, id int64, keys Keys) error
}

// ServiceConfig is what a [Service] needs. Every field is required.
type ServiceConfig struct {
	// Keeper also supplies the table and the barrier.
	Keeper *Keeper
	// Proposer takes the commands of clients.
	Proposer Proposer
	// MinTTL is the shortest lease in seconds; see [MinTTL].
	MinTTL int64
	Keys   Keys
	// RequireUser identifies the client, and fails for an anonymous one while
	// authentication is on.
	RequireUser func(context.Context) (*recordpb.Caller, error)
	Permissions Permissions
	// Header returns a new header with the current revision.
	Header func() *etcdserverpb.ResponseHeader
}

// MinTTL returns etcd's shortest lease for the Raft timers: one and a half
// election timeouts, in whole heartbeats, rounded up to seconds.
func MinTTL(heartbeat, election time.Duration) int64 {
	beats := int64(election/heartbeat) * 3 / 2
	shortest := time.Duration(beats) * heartbeat
	return max(int64(math.Ceil(shortest.Seconds())), 1)
}

// Service is etcd's Lease API. Every member serves all of it.
type Service struct {
	etcdserverpb.UnimplementedLeaseServer

	cfg    ServiceConfig
	keeper *Keeper
	// lastID counts up from a random start, so members do not collide.
	lastID atomic.Int64
}

// NewService returns the Lease API.
func NewService(cfg ServiceConfig) *Service {
	s := &Service{cfg: cfg, keeper: cfg.Keeper}
	s.lastID.Store(rand.Int64N(math.MaxInt64 / 2))
	return s
}

// LeaseGrant creates a lease, choosing its ID if the client did not.
func (s *Service) LeaseGrant(ctx context.Context, req *etcdserverpb.LeaseGrantRequest) (*etcdserverpb.LeaseGrantResponse, error) {
	caller, err := s.cfg.RequireUser(ctx)
	if err != nil {
		return nil, err
	}
	for {
		grant := &recordpb.LeaseGrant{Id: req.ID, Ttl: max(req.TTL, s.cfg.MinTTL), Serial: rand.Uint64()}
		if req.ID == 0 {
			grant.Id = s.lastID.Add(1)
		}
		err := s.propose(ctx, caller, &recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Grant{Grant: grant}})
		if req.ID == 0 && errors.Is(err, rpctypes.ErrGRPCLeaseExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		return &etcdserverpb.LeaseGrantResponse{Header: s.cfg.Header(), ID: grant.Id, TTL: grant.Ttl}, nil
	}
}

// LeaseRevoke deletes a lease and its keys. The right to write those keys is
// checked when the command applies.
func (s *Service) LeaseRevoke(ctx context.Context, req *etcdserverpb.LeaseRevokeRequest) (*etcdserverpb.LeaseRevokeResponse, error) {
	caller, err := s.cfg.RequireUser(ctx)
	if err != nil {
		return nil, err
	}
	revoke := &recordpb.LeaseRevoke{Id: req.ID}
	if err := s.propose(ctx, caller, &recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Revoke{Revoke: revoke}}); err != nil {
		return nil, err
	}
	return &etcdserverpb.LeaseRevokeResponse{Header: s.cfg.Header()}, nil
}

// LeaseTimeToLive reports a lease's time left, which is -1 if it does not exist.
func (s *Service) LeaseTimeToLive(ctx context.Context, req *etcdserverpb.LeaseTimeToLiveRequest) (*etcdserverpb.LeaseTimeToLiveResponse, error) {
	caller, err := s.cfg.RequireUser(ctx)
	if err != nil {
		return nil, err
	}
	var keys [][]byte
	if req.Keys {
		if keys, err = s.readableKeys(ctx, caller, req.ID); err != nil {
			return nil, err
		}
	}
	standings, err := s.keeper.ask(ctx, askTimeLeft, []int64{req.ID})
	if err != nil {
		return nil, err
	}
	resp := &etcdserverpb.LeaseTimeToLiveResponse{Header: s.cfg.Header(), ID: req.ID, TTL: -1}
	if lease := standings[0]; lease.granted != 0 {
		resp.TTL, resp.GrantedTTL, resp.Keys = lease.left, lease.granted, keys
	}
	return resp, nil
}

// LeaseLeases lists every lease. The caller must be able to read all their keys.
func (s *Service) LeaseLeases(ctx context.Context, _ *etcdserverpb.LeaseLeasesRequest) (*etcdserverpb.LeaseLeasesResponse, error) {
	caller, err := s.cfg.RequireUser(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.keeper.cfg.Barrier.Wait(ctx); err != nil {
		return nil, err
	}
	resp := &etcdserverpb.LeaseLeasesResponse{Header: s.cfg.Header()}
	for _, id := range s.keeper.table.list() {
		if err := s.cfg.Permissions.CheckLeaseRead(caller, id, s.cfg.Keys); err != nil {
			return nil, err
		}
		resp.Leases = append(resp.Leases, &etcdserverpb.LeaseStatus{ID: id})
	}
	return resp, nil
}

func (s *Service) readableKeys(ctx context.Context, caller *recordpb.Caller, id int64) ([][]byte, error) {
	if err := s.keeper.cfg.Barrier.Wait(ctx); err != nil {
		return nil, err
	}
	keys, err := s.cfg.Keys(id)
	if err != nil {
		return nil, err
	}
	return keys, s.cfg.Permissions.CheckLeaseRead(caller, id, func(int64) ([][]byte, error) { return keys, nil })
}

func (s *Service) propose(ctx context.Context, caller *recordpb.Caller, cmd *recordpb.LeaseCommand) error {
	_, err := s.cfg.Proposer.Propose(ctx, &recordpb.Command{Caller: caller, Op: &recordpb.Command_Lease{Lease: cmd}})
	return err
}

// list returns the leases' IDs: by deadline on the leader, as etcd does, and in
// ascending order elsewhere.
func (t *Table) list() []int64 {
	t.mu.Lock()
	deadlines := make(map[int64]time.Time, len(t.leases))
	for id := range t.leases {
		deadlines[id] = time.Time{}
		if t.timers != nil {
			deadlines[id] = t.timers.byID[id].deadline
		}
	}
	t.mu.Unlock()
	return slices.SortedFunc(maps.Keys(deadlines), func(a, b int64) int {
		return cmp.Or(deadlines[a].Compare(deadlines[b]), cmp.Compare(a, b))
	})
}
