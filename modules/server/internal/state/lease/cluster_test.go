package lease

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

const (
	election       = time.Second
	requestTimeout = 7 * time.Second
)

// cluster is three keepers on an instant log. Tests run it in a synctest bubble.
type cluster struct {
	t       *testing.T
	members []*member

	mu          sync.Mutex
	status      consensus.Status
	checkpoints bool
	// withhold picks commands that time out and are kept in withheld.
	withhold func(*recordpb.LeaseCommand) bool
	withheld []*recordpb.LeaseCommand
	applied  []*recordpb.LeaseCommand
	// inBarrier runs once, inside the next read barrier.
	inBarrier func()
	// forbidden is a lease whose keys the client may not touch.
	forbidden int64
}

type member struct {
	consensus.Transport
	*Service
	cluster *cluster
	backend *backendtest.Backend
	table   *Table
	handler consensus.Handler
}

func newCluster(t *testing.T, interval time.Duration) *cluster {
	c := &cluster{t: t, checkpoints: true}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for id := range consensus.ID(3) {
		m := &member{cluster: c, backend: backendtest.New(), table: NewTable()}
		keeper := NewKeeper(KeeperConfig{
			ID: id + 1, Table: m.table, Proposer: c, Barrier: c, Transport: m,
			Status:      func() consensus.Status { return locked(c, &c.status) },
			Checkpoints: func() bool { return locked(c, &c.checkpoints) },
			Election:    election, RequestTimeout: requestTimeout, CheckpointInterval: interval,
			Logger: slog.New(slog.DiscardHandler),
		})
		m.Service = NewService(ServiceConfig{
			Keeper: keeper, Proposer: keeper.cfg.Proposer, MinTTL: 2, Permissions: c,
			Keys:        func(int64) ([][]byte, error) { return [][]byte{[]byte("key")}, nil },
			RequireUser: func(context.Context) (*recordpb.Caller, error) { return nil, nil },
			Header:      func() *pb.ResponseHeader { return &pb.ResponseHeader{} },
		})
		c.members = append(c.members, m)
		running.Go(func() { keeper.Run(t.Context()) })
	}
	c.elect(1)
	return c
}

func locked[T any](c *cluster, field *T) T {
	c.mu.Lock()
	defer c.mu.Unlock()
	return *field
}

func set[T any](c *cluster, field *T, value T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	*field = value
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (c *cluster) elect(leader consensus.ID) {
	status := consensus.Status{Leader: leader, Term: locked(c, &c.status).Term + 1}
	set(c, &c.status, status)
	for _, m := range c.members {
		m.keeper.OnLeader(status.Leader, status.Term)
	}
}

// restart reloads every member from its rows, then elects a leader.
func (c *cluster) restart(leader consensus.ID) {
	c.write(func(m *member, b backend.Batch) { must(c.t, m.table.Load(b)) })
	c.elect(leader)
}

func (c *cluster) write(change func(*member, backend.Batch)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.members {
		b, err := m.backend.Batch()
		must(c.t, err)
		change(m, b)
		must(c.t, b.Commit())
	}
}

func (c *cluster) apply(cmd *recordpb.LeaseCommand) (resp proto.Message, err error) {
	c.write(func(m *member, b backend.Batch) {
		resp, err = m.table.Apply(b, cmd, c.status.Term, func(int64) error { return nil })
		if m == c.members[0] {
			c.applied = append(c.applied, cmd)
		}
	})
	return resp, err
}

func (c *cluster) Propose(_ context.Context, cmd *recordpb.Command) (proto.Message, error) {
	if withhold := locked(c, &c.withhold); withhold != nil && withhold(cmd.GetLease()) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.withheld = append(c.withheld, cmd.GetLease())
		return nil, rpctypes.ErrGRPCTimeout
	}
	return c.apply(cmd.GetLease())
}

func (c *cluster) Wait(context.Context) error {
	if run := locked(c, &c.inBarrier); run != nil {
		set(c, &c.inBarrier, nil)
		run()
	}
	return nil
}

func (c *cluster) CheckLeaseRead(caller *recordpb.Caller, id int64, keys Keys) error {
	return c.CheckLeaseWrite(caller, id, keys)
}

func (c *cluster) CheckLeaseWrite(_ *recordpb.Caller, id int64, _ Keys) error {
	if id == locked(c, &c.forbidden) {
		return rpctypes.ErrGRPCPermissionDenied
	}
	return nil
}

func (m *member) Serve(h consensus.Handler) func() {
	set(m.cluster, &m.handler, h)
	return func() {}
}

func (m *member) Call(ctx context.Context, to consensus.ID, request []byte) ([]byte, error) {
	handler := locked(m.cluster, &m.cluster.members[to-1].handler)
	if handler.Call == nil {
		return nil, consensus.ErrUnreachable
	}
	return handler.Call(ctx, m.keeper.cfg.ID, request)
}

// follower is a member that no test makes the leader.
func (c *cluster) follower() *member { return c.members[2] }

func (c *cluster) grant(id, ttl int64) {
	c.t.Helper()
	_, err := c.follower().LeaseGrant(c.t.Context(), &pb.LeaseGrantRequest{ID: id, TTL: ttl})
	must(c.t, err)
}

func (c *cluster) renew(id int64) (ttl int64) {
	c.t.Helper()
	standings, err := c.follower().keeper.ask(c.t.Context(), askRenewal, []int64{id})
	must(c.t, err)
	return standings[0].granted
}

func (c *cluster) wantAlive(id int64, want bool) {
	c.t.Helper()
	for i, m := range c.members {
		if got := m.table.Exists(id); got != want {
			c.t.Fatalf("member %d: lease %d exists = %v, want %v", i+1, id, got, want)
		}
	}
}

// wantEndAfter checks that a lease lasts for d from now, and little longer.
func (c *cluster) wantEndAfter(id int64, d time.Duration) {
	c.t.Helper()
	time.Sleep(d - time.Millisecond)
	c.wantAlive(id, true)
	time.Sleep(100 * time.Millisecond)
	c.wantAlive(id, false)
}
