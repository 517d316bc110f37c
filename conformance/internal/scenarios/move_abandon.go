package scenarios

import (
	"context"
	"fmt"
	"regexp"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/modules/server/admin"
)

// moveAbandonSpecs cover the way back that needs no Rung.
func (s *suite) moveAbandonSpecs(from origin) {
	for _, a := range accesses {
		s.guardedSpec(from, a, "is abandoned while Rung is down, which then stands down and gives the missing writes", nil, expectAbandonedWhileDown)
	}
	s.guardedSpec(from, authOff, "is abandoned while Rung hangs, which acknowledges nothing afterwards", nil, expectAbandonedWhilePaused)
	s.guardedSpec(from, byPassword, "is abandoned while Rung serves, which stops before the source opens", nil, expectAbandonedWhileAlive)
	s.guardedSpec(from, authOff, "is abandoned while Rung is cut off, which stands down when it reaches the source", nil, expectAbandonedWhileCutOff)
	s.guardedSpec(from, byPassword, "is abandoned after finalize only by root and by force", nil, expectFinalNeedsForce)
	s.guardedSpec(from, authOff, "leaves a source alone that was abandoned before a promoted Rung could close it", nil, expectMarkRespected)
	s.guardedSpec(from, authOff, "stands down on its return if the source was opened by hand", nil, expectOpenedByHandRespected)
	s.moveSpec(from, "serves through a rolling restart without the source, but after an outage only when forced", nil, expectReturnNeedsSource, withSize(1))
}

// expectStoodDown requires every member of the target to serve nothing.
func (m *moving) expectStoodDown(lease clientv3.LeaseID) {
	ginkgo.GinkgoHelper()
	for _, member := range m.target.Members() {
		client := newCaller(member.ClientConfig())
		_ = client.logIn(m.ctx()) // it may be refused too
		expectRefused("a client of "+member.Name, client.tryAll(m.ctx(), lease))
	}
}

// missing returns the keys with a prefix that `rungctl move missing` names, in its order.
func (m *moving) missing(prefix string) []string {
	ginkgo.GinkgoHelper()
	return regexp.MustCompile(regexp.QuoteMeta(prefix)+`[\w/]+`).FindAllString(succeeds(m.ctl.run("move", "missing")), -1)
}

// followAgain discards an abandoned copy.
func (m *moving) followAgain() {
	ginkgo.GinkgoHelper()
	m.step(admin.MoveReseed)
	m.awaitFollowing()
	m.kv.put("followed again", "")
	m.expectEqual()
}

func expectAbandonedWhileDown(g *guarded) {
	before, route := g.accounts(g.source), got(g.source.NewRoute())
	g.follow(viaRoute(route))
	g.step(admin.MoveCutover)
	g.kv.put("order/replayed", "")
	replayed := g.kv.put("order/cancelled", "")
	g.expectEqual()
	route.Cut()
	g.kv.put("order/late", "")
	got(g.client().Delete(g.ctx(), "order/cancelled"))
	g.target.Kill()

	gomega.Expect(succeeds(g.abandon(g.sourceFlags()))).To(haveLineWith(fmt.Sprint("revision ", replayed)))
	gomega.Expect(g.accounts(g.source)).To(gomega.Equal(before))
	gomega.Expect(got(g.onSource().Leases(g.ctx())).Leases).To(gomega.HaveLen(1))
	// These writes take the revisions that Rung gave to others.
	g.expectOpen()

	ginkgo.By("starting Rung again")
	route.Mend()
	must(g.target.Members()[0].Start())
	g.expectStoodDown(g.lease)
	g.awaitPhase(admin.MoveAbandoned)
	g.expectStoodDown(g.lease)
	g.expectOpen()
	gomega.Expect(succeeds(g.ctl.run("status"))).To(gomega.And(haveLineWith("Next", "move missing"), gomega.Not(haveLineWith("finalize"))))
	gomega.Expect(g.missing("order/")).To(gomega.HaveExactElements("order/late", "order/cancelled"))
	for _, step := range []admin.MoveStep{admin.MoveCutover, admin.MoveBack, admin.MoveFinalize} {
		refuses(g.try(step), "abandoned")
	}

	g.followAgain()
	gomega.Expect(g.accounts(g.source)).To(gomega.Equal(before))
	g.expectOpen()
}

func expectAbandonedWhilePaused(g *guarded) {
	g.follow()
	g.step(admin.MoveCutover)
	member := g.target.Members()[0]
	client := anonymousOn(member)
	must(client.put(g.ctx(), callerKey))
	member.Pause()
	succeeds(g.abandon(g.sourceFlags()))

	// The requests wait in the socket, and so are the first that the member sees.
	ctx, results := g.ctx(), make(chan map[string]error, 1)
	go func() { results <- client.tryAll(ctx, g.lease) }()
	g.expectOpen()
	member.Resume()
	expectRefused("a client of Rung", <-results)
	g.awaitPhase(admin.MoveAbandoned)
	g.expectOpen()
	g.followAgain()
}

func expectAbandonedWhileAlive(g *guarded) {
	g.follow(withSize(3))
	g.step(admin.MoveCutover)
	writer := got(faults.StartLedger(g.leaderLast()[0], "order/", heartbeat))
	ginkgo.DeferCleanup(writer.Stop)
	must(writer.AwaitWrites(g.ctx()))
	succeeds(g.abandon(g.sourceFlags()))
	writer.ShutOut()
	g.expectStoodDown(g.lease)
	g.expectOpen()
	g.awaitPhase(admin.MoveAbandoned)
	must(writer.CheckAccountedFor(g.ctx(), g.onSource(), g.client()))
	g.followAgain()
}

func keysOn(ctx context.Context, client *clientv3.Client, prefix string) (keys []string) {
	ginkgo.GinkgoHelper()
	for _, kv := range got(client.Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())).Kvs {
		keys = append(keys, string(kv.Key))
	}
	return keys
}

func expectAbandonedWhileCutOff(g *guarded) {
	route := got(g.source.NewRoute())
	g.follow(viaRoute(route))
	g.step(admin.MoveCutover)
	route.Cut()
	g.kv.put("order/before", "")
	succeeds(g.abandon(g.sourceFlags()))
	g.expectOpen()
	// Rung cannot tell this from the loss of the source, which must not stop it.
	g.kv.put("order/after", "")

	route.Mend()
	g.awaitPhase(admin.MoveAbandoned)
	g.expectStoodDown(g.lease)
	g.expectOpen()
	gomega.Expect(keysOn(g.ctx(), g.onSource(), "order/")).To(gomega.BeEmpty())
	gomega.Expect(g.missing("order/")).To(gomega.HaveExactElements("order/before", "order/after"))
}

func expectFinalNeedsForce(g *guarded) {
	before := g.accounts(g.source)
	g.follow()
	g.step(admin.MoveCutover)
	g.step(admin.MoveFinalize)
	g.target.Kill()
	refuses(g.abandon(g.sourceFlags()), "final", "--force")
	endpoints := "--endpoints=" + g.source.Endpoints()[0]
	for _, login := range [][]string{nil, {"--user=alice:" + alicePassword}, {"--user=root:wrong"}} {
		gomega.Expect(g.abandon(append(login, endpoints), "--force")).To(gomega.HaveField("Code", 1))
	}
	g.expectClosed()

	succeeds(g.abandon(g.sourceFlags(), "--force"))
	gomega.Expect(g.accounts(g.source)).To(gomega.Equal(before))
	must(g.target.Members()[0].Start())
	g.expectLeftAlone()
}

// expectLeftAlone requires the source to stay open while a running Rung looks at it
// several times.
func (g *guarded) expectLeftAlone() {
	ginkgo.GinkgoHelper()
	g.status()
	gomega.Consistently(func() bool { g.expectOpen(); return true }, "3s", "250ms").Should(gomega.BeTrue())
}

func expectMarkRespected(g *guarded) {
	route := got(g.source.NewRoute())
	g.follow(viaRoute(route))
	route.Cut()
	g.insist(admin.MovePromote)
	succeeds(g.abandon(g.sourceFlags()))
	route.Mend()
	g.expectLeftAlone()
}

func expectOpenedByHandRespected(g *guarded) {
	g.follow()
	g.step(admin.MoveCutover)
	// The trail lifts the cut-over's fence before its first write. Turning auth off would not.
	g.kv.put("trailed", "")
	g.expectEqual()
	g.target.Kill()
	got(g.onSource().AuthDisable(g.ctx()))
	g.expectOpen()
	must(g.target.Members()[0].Start())
	g.expectStoodDown(g.lease)
	g.awaitPhase(admin.MoveAbandoned)
	g.expectOpen()
}

func expectReturnNeedsSource(m *moving) {
	lease := m.kv.leaseWithoutRenewal("leased", longTTL)
	m.follow()
	m.step(admin.MoveCutover)
	m.startLoad(m.target)
	m.source.Kill()
	m.members.restart(m.leaderLast()...)
	m.check.finishPlanned()
	m.load.Close()

	ginkgo.By("losing all of Rung")
	m.target.Kill()
	launch(m.target)
	m.awaitProblem("cutover --force")
	m.expectStoodDown(lease)
	refuses(m.try(admin.MoveCutover), "--force")
	m.step(admin.MoveCutover, "--force")
	must(m.target.AwaitReady(m.ctx()))
	m.kv.put("forced", "")

	must(m.source.Start(m.ctx()))
	m.insist(admin.MoveBack)
	m.expectEqual()
}
