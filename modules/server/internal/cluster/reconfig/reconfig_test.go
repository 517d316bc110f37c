package reconfig_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/cluster/peerstatus"
	"github.com/rungkv/rung/modules/server/internal/cluster/reconfig"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/membership/membershiptest"
)

// fixture plays the peers and the Raft node of a cluster that its first member
// leads.
type fixture struct {
	*membershiptest.Cluster
	service *reconfig.Service
	// peers, if set, replaces the fixture as the service's peers.
	peers reconfig.Peers
	// unaware has the members that have not applied the removal of the one that serves.
	unaware sync.Map

	mu     sync.Mutex
	leader consensus.ID
	roles  map[consensus.ID]consensus.Role
	down   map[consensus.ID]bool
	// behind answers, but never catches up.
	behind consensus.ID
	asked  int
}

func setUp(t *testing.T, names ...string) *fixture {
	f := &fixture{Cluster: membershiptest.Running(t, "3.7", names...), roles: map[consensus.ID]consensus.Role{}, down: map[consensus.ID]bool{}}
	f.leader = f.ID(names[0])
	for _, name := range names {
		f.roles[f.ID(name)] = consensus.Voter
	}
	f.serve(t.Context(), f.leader, f)
	r := reconfig.NewReconciler(reconfig.ReconcilerConfig{Self: f.leader, Members: f.Store, Peers: f, Position: f.Position, Logger: slog.New(slog.DiscardHandler)})
	var wg sync.WaitGroup
	wg.Go(func() { r.Run(t.Context(), f) })
	t.Cleanup(wg.Wait)
	return f
}

// serve has the member self answer the calls.
func (f *fixture) serve(alive context.Context, self consensus.ID, proposer membership.Proposer) {
	allow := func(context.Context) error { return nil }
	f.service = reconfig.NewService(reconfig.ServiceConfig{
		Self: self, Alive: alive, Members: f.Store, Proposer: proposer, Peers: cmp.Or[reconfig.Peers](f.peers, f), Position: f.Position, Barrier: allow, RequireRoot: allow,
		Header: func() *etcdserverpb.ResponseHeader { return nil }, MaxLearners: 1, Strict: true,
		AdmitList: allow, Steady: func(consensus.ID) bool { return true },
		DroppedBy: func(id consensus.ID) bool { _, unaware := f.unaware.Load(id); return !unaware },
	})
}

func (f *fixture) lock() (unlock func()) { f.mu.Lock(); return f.mu.Unlock }

func (f *fixture) setDown(id consensus.ID, down bool) { defer f.lock()(); f.down[id] = down }

func (f *fixture) role(id consensus.ID) consensus.Role { defer f.lock()(); return f.roles[id] }

func (f *fixture) Status() consensus.Status {
	defer f.lock()()
	return consensus.Status{Leader: f.leader}
}

func (f *fixture) Position() (p consensus.Position) {
	defer f.lock()()
	for id, role := range f.roles {
		switch role {
		case consensus.Voter:
			p.Configuration.Voters = append(p.Configuration.Voters, id)
		case consensus.Learner:
			p.Configuration.Learners = append(p.Configuration.Learners, id)
		case consensus.Absent:
		}
	}
	return p
}

func (f *fixture) Reconfigure(_ context.Context, id consensus.ID, role consensus.Role) error {
	defer f.lock()()
	f.roles[id] = role
	return nil
}

func (f *fixture) Transfer(_ context.Context, to consensus.ID) error {
	defer f.lock()()
	f.leader = to
	return nil
}

func (f *fixture) Gather(context.Context) map[consensus.ID]peerstatus.Report {
	defer f.lock()()
	reports := map[consensus.ID]peerstatus.Report{}
	for _, m := range f.Current().Members {
		if m.Started && !f.down[m.ID] {
			reports[m.ID] = peerstatus.Report{}
		}
	}
	return reports
}

func (f *fixture) Await(_ context.Context, id consensus.ID, _ consensus.Index) error {
	defer f.lock()()
	if f.asked++; f.down[id] || id == f.behind {
		return consensus.ErrUnreachable
	}
	return nil
}

func (f *fixture) Successor(context.Context) (consensus.ID, error) {
	return f.Current().Voters()[0], nil
}

func (f *fixture) add(name string, learner bool) error {
	_, err := f.service.MemberAdd(context.Background(), &etcdserverpb.MemberAddRequest{PeerURLs: []string{membershiptest.URL(name)}, IsLearner: learner})
	return err
}

func (f *fixture) remove(name string) error {
	_, err := f.service.MemberRemove(context.Background(), &etcdserverpb.MemberRemoveRequest{ID: uint64(f.ID(name))})
	return err
}

func (f *fixture) promote(name string) error {
	_, err := f.service.MemberPromote(context.Background(), &etcdserverpb.MemberPromoteRequest{ID: uint64(f.ID(name))})
	return err
}

func expect(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// lagging has members apply nothing until they are let go on.
type lagging struct {
	*fixture
	goOn map[consensus.ID]chan struct{}
}

func (l lagging) Await(ctx context.Context, id consensus.ID, _ consensus.Index) error {
	select {
	case <-l.goOn[id]:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(100 * time.Millisecond):
		return consensus.ErrUnreachable
	}
}

func TestARemovalIsAnsweredOnceMostVotersKnowOfIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := setUp(t, "a", "b", "c", "d")
		a, b := make(chan struct{}), make(chan struct{})
		f.peers = &lagging{f, map[consensus.ID]chan struct{}{f.ID("a"): a, f.ID("b"): b}}
		f.serve(t.Context(), f.ID("a"), f)
		close(a)
		answered := make(chan error, 1)
		go func() { answered <- f.remove("d") }()
		if time.Sleep(time.Second); len(answered) > 0 {
			t.Fatal("the removal was answered while one voter of three knew of it")
		}
		close(b)
		if time.Sleep(100 * time.Millisecond); len(answered) == 0 {
			t.Fatal("the removal waits for more than a majority")
		}
		expect(t, <-answered, nil)
	})
}

func TestAMemberAnswersItsOwnRemovalOnceMostVotersHaveDroppedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := setUp(t, "a", "b", "c", "d")
		b := f.ID("b")
		f.unaware.Store(b, true)
		f.unaware.Store(f.ID("c"), true)
		f.serve(t.Context(), f.ID("d"), f)
		answered := make(chan error, 1)
		go func() { answered <- f.remove("d") }()
		if time.Sleep(time.Second); len(answered) > 0 {
			t.Fatal("the removal was answered while one voter of three knew of it")
		}
		f.unaware.Delete(b)
		if time.Sleep(time.Second); len(answered) == 0 {
			t.Fatal("the removal waits for more than a majority")
		}
		expect(t, <-answered, nil)
	})
}

func TestChangesThatLoseTheQuorumAreRefused(t *testing.T) {
	f := setUp(t, "a", "b", "c")
	dead := f.ID("c")
	f.setDown(dead, true)
	expect(t, f.add("d", false), rpctypes.ErrGRPCUnhealthy)
	expect(t, f.remove("b"), rpctypes.ErrGRPCUnhealthy)
	expect(t, f.remove("nobody"), rpctypes.ErrGRPCMemberNotFound)
	expect(t, f.remove("c"), nil)
	f.Cluster.Await("Raft to drop it", func() bool { return f.role(dead) == consensus.Absent })
	expect(t, f.add("d", false), nil)
	expect(t, f.add("e", false), rpctypes.ErrGRPCMemberNotEnoughStarted)
	expect(t, f.add("bad/path", false), rpctypes.ErrGRPCMemberBadURLs)
}

func TestARemovalDoesNotCountOnAMemberThatCannotVoteYet(t *testing.T) {
	f := setUp(t, "a", "b", "c")
	expect(t, f.add("d", false), nil)
	setBehind := func(id consensus.ID) { defer f.lock()(); f.behind = id }
	d := f.ID("d")
	setBehind(d)
	f.Announce("d", "3.7")
	f.setDown(f.ID("c"), true)
	expect(t, f.remove("b"), rpctypes.ErrGRPCUnhealthy)

	setBehind(0)
	f.Cluster.Await("its vote", func() bool { return f.role(d) == consensus.Voter })
	expect(t, f.remove("b"), nil)
}

func TestANewVoterVotesOnlyOnceItHasCaughtUp(t *testing.T) {
	f := setUp(t, "a")
	expect(t, f.add("b", false), nil)
	b := f.ID("b")
	f.setDown(b, true)
	f.Must(membership.Join(b, release.All().Range()))
	f.Announce("b", "3.7")
	f.Cluster.Await("two looks at its progress", func() bool { defer f.lock()(); return f.asked >= 2 })
	if f.role(b) != consensus.Learner {
		t.Fatalf("while it is behind, its role is %d", f.role(b))
	}
	f.setDown(b, false)
	f.Cluster.Await("its vote", func() bool { return f.role(b) == consensus.Voter })
}

func TestALearnerIsPromotedOnlyWhenReady(t *testing.T) {
	f := setUp(t, "a")
	expect(t, f.add("b", true), nil)
	expect(t, f.add("c", true), rpctypes.ErrGRPCTooManyLearners)
	expect(t, f.promote("a"), rpctypes.ErrGRPCMemberNotLearner)
	expect(t, f.promote("b"), rpctypes.ErrGRPCLearnerNotReady)
	f.Announce("b", "3.7")
	f.Cluster.Await("a learner", func() bool { return f.role(f.ID("b")) == consensus.Learner })
	expect(t, f.promote("b"), nil)
	f.Cluster.Await("its vote", func() bool { return f.role(f.ID("b")) == consensus.Voter })
}

// unanswered stops its member with a cause, and never gets a command's result.
type unanswered struct {
	stop  context.CancelCauseFunc
	cause error
}

func (u unanswered) Propose(ctx context.Context, _ *recordpb.Command) (proto.Message, error) {
	u.stop(u.cause)
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestAMemberThatRemovesItselfTakesItsPeersWordForIt(t *testing.T) {
	f := setUp(t, "a", "b", "c")
	b := f.ID("b")
	removeSelf := func(cause error) (*etcdserverpb.MemberRemoveResponse, error) {
		alive, stop := context.WithCancelCause(t.Context())
		f.serve(alive, b, unanswered{stop, cause})
		return f.service.MemberRemove(t.Context(), &etcdserverpb.MemberRemoveRequest{ID: uint64(b)})
	}
	_, err := removeSelf(errors.New("the disk failed"))
	expect(t, err, context.Canceled)

	response, err := removeSelf(peer.ErrRemoved)
	expect(t, err, nil)
	if left := response.GetMembers(); len(left) != 2 || left[0].GetName() == "b" || left[1].GetName() == "b" {
		t.Fatalf("the members that are left: %v", left)
	}
}

func TestARemovalTimesOutWhileRaftNeedsTheMember(t *testing.T) {
	for _, asked := range []string{"a", "b"} {
		synctest.Test(t, func(t *testing.T) {
			f := setUp(t, "a", "b")
			a, b := f.ID("a"), f.ID("b")
			f.serve(t.Context(), f.ID(asked), f)
			remove := func() error {
				_, err := f.service.MemberRemove(t.Context(), &etcdserverpb.MemberRemoveRequest{ID: uint64(b)})
				return err
			}
			// With no leader, nothing changes Raft's configuration.
			_ = f.Transfer(t.Context(), 0)
			f.unaware.Store(a, true)
			expect(t, remove(), rpctypes.ErrGRPCTimeout)
			expect(t, remove(), rpctypes.ErrGRPCTimeout)

			_ = f.Reconfigure(t.Context(), b, consensus.Absent)
			f.unaware.Delete(a)
			expect(t, remove(), rpctypes.ErrGRPCMemberNotFound)
		})
	}
}

func TestARemovedLeaderHandsOver(t *testing.T) {
	f := setUp(t, "a", "b")
	a := f.ID("a")
	f.Must(membership.Remove(a))
	f.Cluster.Await("the transfer", func() bool { return f.Status().Leader == f.ID("b") })
	if f.role(a) != consensus.Voter {
		t.Error("it took itself out of the configuration")
	}
}
