// Package leasetest runs three lease keepers on an instant log, under a
// simulated clock.
package leasetest

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/leasekeeper"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

// Election is the keepers' election timeout.
const Election = time.Second

const requestTimeout = 7 * time.Second

// Cluster is the log and its members. Use [Get] and [Set] for the fields below
// Members.
type Cluster struct {
	t       *testing.T
	Members []*Member

	mu          sync.Mutex
	Status      consensus.Status
	Checkpoints bool
	// Withhold picks commands that time out and are kept in Withheld.
	Withhold func(*recordpb.LeaseCommand) bool
	Withheld []*recordpb.LeaseCommand
	Applied  []*recordpb.LeaseCommand
	// InBarrier runs once, inside the next read barrier.
	InBarrier func()
	// Predates makes the leader know only the first release's questions.
	Predates bool
	serial   uint64
	// busy, if not nil, is closed when apply has finished its long command.
	busy chan struct{}
}

// Member is one keeper, and its transport to the others.
type Member struct {
	consensus.Transport
	Keeper *leasekeeper.Keeper
	Table  *lease.Table

	id      consensus.ID
	cluster *Cluster
	backend *backendtest.Backend
	state   *published.State
	handler consensus.Handler
}

// Simulate runs a test on a settled cluster, which member 1 leads.
func Simulate(t *testing.T, checkpointInterval time.Duration, test func(*testing.T, *Cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, checkpointInterval)
		time.Sleep(time.Second)
		test(t, c)
	})
}

func newCluster(t *testing.T, interval time.Duration) *Cluster {
	c := &Cluster{t: t, Checkpoints: true}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for id := range consensus.ID(3) {
		m := &Member{id: id + 1, cluster: c, backend: backendtest.New(), state: published.New()}
		m.Table = lease.NewTable(m.state)
		m.Keeper = leasekeeper.New(leasekeeper.Config{
			ID: m.id, Table: m.Table, Proposer: c, Barrier: c, Transport: m,
			Status:      func() consensus.Status { return Get(c, &c.Status) },
			Checkpoints: func() bool { return Get(c, &c.Checkpoints) },
			Election:    Election, RequestTimeout: requestTimeout, CheckpointInterval: interval,
			Logger: slog.New(slog.DiscardHandler),
		})
		m.Keeper.SetActive(true)
		c.Members = append(c.Members, m)
		running.Go(func() { m.Keeper.Run(t.Context()) })
	}
	c.Elect(1)
	return c
}

// Get reads a field under the cluster's lock.
func Get[T any](c *Cluster, field *T) T {
	c.mu.Lock()
	defer c.mu.Unlock()
	return *field
}

// Set writes a field under the cluster's lock.
func Set[T any](c *Cluster, field *T, value T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	*field = value
}

// Must fails the test on an error.
func (c *Cluster) Must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// Elect starts a new term. Leader 0 is none.
func (c *Cluster) Elect(leader consensus.ID) {
	status := consensus.Status{Leader: leader, Term: Get(c, &c.Status).Term + 1}
	Set(c, &c.Status, status)
	for _, m := range c.Members {
		m.Keeper.OnLeader(status.Leader, status.Term)
	}
}

// Restart reloads every member from its rows, then elects a leader.
func (c *Cluster) Restart(leader consensus.ID) {
	c.Write(func(m *Member, b backend.Batch) { c.Must(m.Table.Writer().Load(b)) })
	c.Elect(leader)
}

// Write commits one batch on each member.
func (c *Cluster) Write(change func(*Member, backend.Batch)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.Members {
		b, err := m.backend.Batch()
		c.Must(err)
		change(m, b)
		c.Must(b.Commit())
		m.state.Publish()
	}
}

// Apply runs a command on every member, in the present term.
func (c *Cluster) Apply(cmd *recordpb.LeaseCommand) (resp proto.Message, err error) {
	c.Write(func(m *Member, b backend.Batch) {
		resp, err = m.Table.Writer().Apply(b, cmd, c.Status.Term, func(int64) error { return nil })
		if m == c.Members[0] {
			c.Applied = append(c.Applied, cmd)
		}
	})
	return resp, err
}

// Propose implements leasekeeper.Proposer.
func (c *Cluster) Propose(ctx context.Context, cmd *recordpb.Command) (proto.Message, error) {
	if err := c.awaitApply(ctx); err != nil {
		return nil, err
	}
	if withhold := Get(c, &c.Withhold); withhold != nil && withhold(cmd.GetLease()) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.Withheld = append(c.Withheld, cmd.GetLease())
		return nil, rpctypes.ErrGRPCTimeout
	}
	return c.Apply(cmd.GetLease())
}

// Wait implements leasekeeper.Barrier.
func (c *Cluster) Wait(ctx context.Context) error {
	if run := Get(c, &c.InBarrier); run != nil {
		Set(c, &c.InBarrier, nil)
		run()
	}
	return c.awaitApply(ctx)
}

// Confirm implements leasekeeper.Barrier.
func (c *Cluster) Confirm(ctx context.Context, patience time.Duration) (consensus.Index, bool, error) {
	patient, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	applied := c.Wait(patient) == nil
	return 0, applied, ctx.Err()
}

// KeepApplyBusy holds up proposals and read barriers for d from now.
func (c *Cluster) KeepApplyBusy(d time.Duration) {
	busy := make(chan struct{})
	Set(c, &c.busy, busy)
	time.AfterFunc(d, func() { close(busy) })
}

func (c *Cluster) awaitApply(ctx context.Context) error {
	busy := Get(c, &c.busy)
	if busy == nil {
		return nil
	}
	select {
	case <-busy:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Serve implements consensus.Transport.
func (m *Member) Serve(h consensus.Handler) func() {
	Set(m.cluster, &m.handler, h)
	return func() {}
}

// Call implements consensus.Transport.
func (m *Member) Call(ctx context.Context, to consensus.ID, request []byte) ([]byte, error) {
	handler := Get(m.cluster, &m.cluster.Members[to-1].handler)
	if handler.Call == nil {
		return nil, consensus.ErrUnreachable
	}
	if Get(m.cluster, &m.cluster.Predates) && request[0] > 2 {
		return nil, errors.New("lease: malformed message from another member")
	}
	return handler.Call(ctx, m.id, request)
}

// Follower is a member that no test makes the leader.
func (c *Cluster) Follower() *Member { return c.Members[2] }

// Grant creates a lease, with a serial that no other has had.
func (c *Cluster) Grant(id, ttl int64) {
	c.t.Helper()
	c.serial += 1 << 32
	grant := &recordpb.LeaseGrant{Id: id, Ttl: ttl, Serial: c.serial}
	_, err := c.Apply(&recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Grant{Grant: grant}})
	c.Must(err)
}

// RevokeOn applies a revocation on one member, ahead of the others.
func (c *Cluster) RevokeOn(only *Member, id int64) {
	revoke := &recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Revoke{Revoke: &recordpb.LeaseRevoke{Id: id}}}
	c.Write(func(m *Member, b backend.Batch) {
		if m == only {
			_, err := m.Table.Writer().Apply(b, revoke, c.Status.Term, func(int64) error { return nil })
			c.Must(err)
		}
	})
}

// Renew renews a lease through the follower.
func (c *Cluster) Renew(id int64) (ttl int64) {
	c.t.Helper()
	ttls, err := c.Follower().Keeper.Renew(c.t.Context(), []int64{id})
	c.Must(err)
	return ttls[0].Granted
}

// WantAlive checks on every member whether a lease exists.
func (c *Cluster) WantAlive(id int64, want bool) {
	c.t.Helper()
	for i, m := range c.Members {
		if got := m.Table.Exists(id); got != want {
			c.t.Fatalf("member %d: lease %d exists = %v, want %v", i+1, id, got, want)
		}
	}
}

// WantEndAfter checks that a lease lasts for d from now, and little longer.
func (c *Cluster) WantEndAfter(id int64, d time.Duration) {
	c.t.Helper()
	time.Sleep(d - time.Millisecond)
	c.WantAlive(id, true)
	time.Sleep(100 * time.Millisecond)
	c.WantAlive(id, false)
}
