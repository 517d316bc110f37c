// Package leaseservice is etcd's Lease API. Grants and revocations go through the
// log, and renewals and times to live go to the leader's lease keeper.
package leaseservice

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/cluster/leasekeeper"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Keys visits the keys attached to a lease in the local state, until visit returns
// false. A key is valid only during its visit.
type Keys = func(id int64, visit func(key []byte) bool) error

// Permissions decides whether a caller may use all of a lease's keys. It lists
// them only if it has to.
type Permissions interface {
	CheckLeaseRead(caller *recordpb.Caller, id int64, keys Keys) error
	CheckLeaseWrite(caller *recordpb.Caller, id int64, keys Keys) error
}

// Keeper reaches the leases' timers, as [leasekeeper.Keeper] does.
type Keeper interface {
	Renew(ctx context.Context, ids []int64) ([]leasekeeper.TTL, error)
	RenewPromptly(ctx context.Context, ids []int64) ([]leasekeeper.TTL, error)
	TimeToLive(ctx context.Context, id int64) (leasekeeper.TTL, error)
	List(ctx context.Context) ([]int64, error)
}

// Barrier waits until the local state holds every write acknowledged so far.
type Barrier interface {
	Wait(ctx context.Context) error
}

// Config is what a [Service] needs. Every field is required.
type Config struct {
	Keeper Keeper
	// Proposer takes the commands of clients.
	Proposer leasekeeper.Proposer
	Barrier  Barrier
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

	cfg Config
	// lastID counts up from a random start, so members do not collide.
	lastID atomic.Int64
}

// New returns the Lease API.
func New(cfg Config) *Service {
	s := &Service{cfg: cfg}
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
		header, err := s.propose(ctx, caller, &recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Grant{Grant: grant}})
		if req.ID == 0 && errors.Is(err, rpctypes.ErrGRPCLeaseExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		return &etcdserverpb.LeaseGrantResponse{Header: header, ID: grant.Id, TTL: grant.Ttl}, nil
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
	header, err := s.propose(ctx, caller, &recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Revoke{Revoke: revoke}})
	if err != nil {
		return nil, err
	}
	return &etcdserverpb.LeaseRevokeResponse{Header: header}, nil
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
	ttl, err := s.cfg.Keeper.TimeToLive(ctx, req.ID)
	if err != nil {
		return nil, err
	}
	resp := &etcdserverpb.LeaseTimeToLiveResponse{Header: s.cfg.Header(), ID: req.ID, TTL: -1}
	if ttl.Granted != 0 {
		resp.TTL, resp.GrantedTTL, resp.Keys = ttl.Left, ttl.Granted, keys
	}
	return resp, nil
}

// LeaseLeases lists every lease. The caller must be able to read all their keys.
func (s *Service) LeaseLeases(ctx context.Context, _ *etcdserverpb.LeaseLeasesRequest) (*etcdserverpb.LeaseLeasesResponse, error) {
	caller, err := s.cfg.RequireUser(ctx)
	if err != nil {
		return nil, err
	}
	ids, err := s.cfg.Keeper.List(ctx)
	if err != nil {
		return nil, err
	}
	resp := &etcdserverpb.LeaseLeasesResponse{Header: s.cfg.Header(), Leases: make([]*etcdserverpb.LeaseStatus, len(ids))}
	statuses := make([]etcdserverpb.LeaseStatus, len(ids))
	for i, id := range ids {
		if err := s.cfg.Permissions.CheckLeaseRead(caller, id, s.cfg.Keys); err != nil {
			return nil, err
		}
		statuses[i].ID, resp.Leases[i] = id, &statuses[i]
	}
	return resp, nil
}

func (s *Service) readableKeys(ctx context.Context, caller *recordpb.Caller, id int64) ([][]byte, error) {
	if err := s.cfg.Barrier.Wait(ctx); err != nil {
		return nil, err
	}
	var keys [][]byte
	err := s.cfg.Keys(id, func(key []byte) bool {
		keys = append(keys, bytes.Clone(key))
		return true
	})
	if err != nil {
		return nil, err
	}
	return keys, s.cfg.Permissions.CheckLeaseRead(caller, id, func(_ int64, visit func([]byte) bool) error {
		slices.Values(keys)(visit)
		return nil
	})
}

// propose returns a header with the revision at which the command applied.
func (s *Service) propose(ctx context.Context, caller *recordpb.Caller, cmd *recordpb.LeaseCommand) (*etcdserverpb.ResponseHeader, error) {
	result, err := s.cfg.Proposer.Propose(ctx, &recordpb.Command{Caller: caller, Op: &recordpb.Command_Lease{Lease: cmd}})
	header := s.cfg.Header()
	header.Revision = command.AppliedAt(result)
	return header, err
}
