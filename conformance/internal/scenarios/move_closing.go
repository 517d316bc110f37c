package scenarios

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// moveClosingSpecs cover the clients that are forgotten on the source.
func (s *suite) moveClosingSpecs(from origin) {
	for _, a := range accesses {
		quick := when(from == fromRung && a.name == byPassword.name, Quick)
		s.guardedSpec(from, a, "closes the source at a cut-over and for good, and opens it as it was", tags(quick), expectClosedAndOpened)
		s.guardedSpec(from, a, "closes a source that returns after a promotion", nil, expectClosedAfterPromotion)
	}
	for _, a := range []access{authOff, byPassword} {
		s.guardedSpec(from, a, "opens the source as it was when a cut-over is aborted", nil, expectOpenedAfterAbort)
		s.guardedSpec(from, a, "hands back the users, the roles and the state of auth as Rung has them", nil, expectChangesHandedBack)
		s.guardedSpec(from, a, "changes nothing on either side in a dry run", nil, expectDryRunsChangeNothing)
		s.guardedSpec(from, a, "cuts over although a former leader's request has left a user on the source", nil, expectRemainsIgnored)
		s.guardedSpec(from, a, "closes a source again that was opened by hand", nil, expectClosedAgain)
	}
	s.moveSpec(from, "tells the holder of a lock on the source before another gets it on Rung", nil, expectOneLockHolder, withSize(1))
	if s.Earlier != "" {
		if _, err := s.Earlier.Release(v37100); err == nil {
			s.guardedSpec(from, byPassword, "closes a source that trails the earlier build, once that is upgraded", tags(earlierLabel), expectClosedAfterUpgrade)
		}
	}
}

func expectClosedAndOpened(g *guarded) {
	before := g.accounts(g.source)
	g.follow()
	g.step(admin.MoveCutover)
	g.expectClosed()
	g.kv.put("trailed", "")
	gomega.Expect(g.accounts(g.target)).To(gomega.Equal(before))

	g.step(admin.MoveBack)
	gomega.Expect(g.accounts(g.source)).To(gomega.Equal(before))
	g.expectOpen()
	g.expectEqual()

	g.step(admin.MoveCutover)
	g.step(admin.MoveFinalize)
	g.expectClosed()

	ginkgo.By("restarting the source without Rung")
	g.target.Kill()
	g.source.Kill()
	must(g.source.Start(g.ctx()))
	g.expectClosed()
}

func expectClosedAfterPromotion(g *guarded) {
	g.follow()
	g.expectEqual()
	hung := g.source.Members()[0]
	hung.Pause()
	g.insist(admin.MovePromote)
	g.kv.put("promoted", "")
	hung.Resume()
	g.awaitClosed()
	g.kv.put("promoted", "and still serving")
}

func expectOpenedAfterAbort(g *guarded) {
	before := g.accounts(g.source)
	g.follow()
	member := g.target.Members()[0]
	must(member.Arm(cluster.MoveFenced))
	interrupted := g.ctl.start("move", string(admin.MoveCutover))
	g.members.awaitFailpoint(member)
	g.expectClosed()
	interrupted.Kill()

	g.members.restart(member)
	g.awaitPhase(admin.MoveFollowing)
	g.eventually(func() []string { return g.accounts(g.source) }).Should(gomega.Equal(before))
	g.expectOpen()
	g.expectEqual()
	gomega.Expect(g.accounts(g.target)).To(gomega.Equal(before))
}

func expectRemainsIgnored(g *guarded) {
	before := g.accounts(g.source)
	g.follow()
	g.step(admin.MoveCutover)
	g.step(admin.MoveBack)
	got(g.onSource().UserAdd(g.ctx(), "rung-move-rescue", "from an attempt that is over"))
	g.step(admin.MoveCutover)
	g.expectClosed()
	g.step(admin.MoveBack)
	gomega.Expect(g.accounts(g.source)).To(gomega.Equal(before))
}

func expectChangesHandedBack(g *guarded) {
	// The target's clients have root's password at hand, whether auth is on or off.
	g.follow(withAuth)
	g.step(admin.MoveCutover)
	root, wasOn := g.client(), g.access.name != authOff.name
	got(root.UserDelete(g.ctx(), operator))
	got(root.RoleDelete(g.ctx(), "unused"))
	got(root.UserChangePassword(g.ctx(), "alice", "changed"))
	got(root.RoleAdd(g.ctx(), "builders"))
	got(root.RoleGrantPermission(g.ctx(), "builders", "/app/", "/app0", clientv3.PermissionType(clientv3.PermRead)))
	got(root.UserAdd(g.ctx(), "bob", "builder"))
	got(root.UserGrantRole(g.ctx(), "bob", "builders"))
	if wasOn {
		got(root.AuthDisable(g.ctx()))
	} else {
		enableAuth(g.fixture, root)
	}
	want := g.accounts(g.target)
	g.kv.put("trailed", "")
	g.expectEqual()
	g.expectClosed()

	if member := g.target.Members()[0]; !wasOn {
		refuses(g.try(admin.MoveBack), "no login", "--follow-user")
		member.Flags = rootLoginFlags(g.fixture)
		g.members.restart(member)
	}
	g.step(admin.MoveBack)
	gomega.Expect(g.accounts(g.source)).To(gomega.Equal(want))
	anonymous := anonymousOn(g.source.Members()[0]).put(g.ctx(), callerKey)
	if wasOn {
		must(anonymous)
		g.kv.put("followed", "")
		g.expectEqual()
		return
	}
	gomega.Expect(anonymous).To(gomega.MatchError(rpctypes.ErrGRPCUserEmpty))
	bob := callerAs(g.fixture, g.source.Members()[0], "bob", "builder")
	must(bob.read(g.ctx(), false))
	gomega.Expect(bob.put(g.ctx(), callerKey)).To(gomega.MatchError(rpctypes.ErrGRPCPermissionDenied))
}

// sideState is all that a step could change on one side.
type sideState struct {
	View         check.View
	Accounts     []string
	AuthRevision uint64
	Alarms       []string
}

func (g *guarded) stateOf(side *cluster.Cluster) sideState {
	ginkgo.GinkgoHelper()
	client := got(side.Client(g.ctx()))
	state := sideState{
		View: got(check.Observe(g.ctx(), side.Members()[0])), Accounts: g.accounts(side),
		AuthRevision: got(client.AuthStatus(g.ctx())).AuthRevision,
	}
	for _, alarm := range got(client.AlarmList(g.ctx())).Alarms {
		state.Alarms = append(state.Alarms, alarm.String())
	}
	return state
}

func expectDryRunsChangeNothing(g *guarded) {
	g.follow()
	dryRuns := func() {
		ginkgo.GinkgoHelper()
		g.expectEqual()
		source, target, phase := g.stateOf(g.source), g.stateOf(g.target), g.status().Phase
		for _, step := range []admin.MoveStep{admin.MoveCutover, admin.MoveBack, admin.MoveFinalize, admin.MovePromote} {
			gomega.Expect(g.try(step, "--dry-run", "--force").Code).To(gomega.BeElementOf(0, 1))
		}
		gomega.Expect(g.try(admin.MoveReseed, "--dry-run").Code).To(gomega.BeElementOf(0, 1))
		succeeds(g.abandon(g.sourceFlags(), "--dry-run"))
		gomega.Expect(g.stateOf(g.source)).To(gomega.Equal(source))
		gomega.Expect(g.stateOf(g.target)).To(gomega.Equal(target))
		gomega.Expect(g.status().Phase).To(gomega.Equal(phase))
	}
	dryRuns()
	must(changeAlarm(g.fixture, g.onSource(), pb.AlarmRequest_ACTIVATE, pb.AlarmType_NOSPACE, noMember))
	refuses(g.try(admin.MoveCutover, "--dry-run"), "NOSPACE")
	dryRuns()
	must(changeAlarm(g.fixture, g.onSource(), pb.AlarmRequest_DEACTIVATE, pb.AlarmType_NOSPACE, noMember))
	g.step(admin.MoveCutover)
	dryRuns()
}

func expectClosedAgain(g *guarded) {
	before := g.accounts(g.source)
	g.follow()
	g.step(admin.MoveCutover)
	got(g.onSource().AuthDisable(g.ctx()))
	anonymous := anonymousOn(g.source.Members()[0])
	g.eventually(func() error { return anonymous.read(g.ctx(), false) }).Should(beRefusal())
	g.awaitClosed()
	g.kv.put("trailed", "")
	g.step(admin.MoveBack)
	gomega.Expect(g.accounts(g.source)).To(gomega.Equal(before))
	g.expectEqual()
}

// expectOneLockHolder has a holder that renews with single calls, which no check of a
// cut-over can see.
func expectOneLockHolder(m *moving) {
	m.follow(withSize(1))
	holder, lease := anonymousOn(m.source.Members()[0]), m.kv.leaseWithoutRenewal(string(callerKey), 5)
	must(holder.renew(m.ctx(), lease))
	m.step(admin.MoveCutover)
	free := clientv3.Compare(clientv3.CreateRevision(string(callerKey)), "=", 0)
	m.eventually(func() bool {
		expectRefused("the first holder", map[string]error{"a renewal": holder.renew(m.ctx(), lease), "a read": holder.read(m.ctx(), false)})
		return got(m.client().Txn(m.ctx()).If(free).Then(clientv3.OpPut(string(callerKey), "second")).Commit()).Succeeded
	}).Should(gomega.BeTrue())
	m.step(admin.MoveBack)
	m.expectEqual()
}

func expectClosedAfterUpgrade(g *guarded) {
	before := g.accounts(g.source)
	g.follow(withSize(3), withBinary(earlierBinary(g.fixture, v37100)))
	g.step(admin.MoveCutover)
	g.startLoad(g.target)
	must(g.clients["alice"].read(g.ctx(), false))

	g.versions.roll(g.newest())
	g.awaitClosed()
	g.step(admin.MoveBack)
	g.finishPlanned()
	gomega.Expect(g.accounts(g.source)).To(gomega.Equal(before))
	g.expectOpen()
}
