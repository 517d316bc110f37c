package scenarios

import (
	"os"
	"path/filepath"
	"syscall"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// inPlaceWayBackSpecs start plain etcd again, when that is allowed and when it is not.
func (s *suite) inPlaceWayBackSpecs(from origin) {
	s.moveSpec(from, "goes on serving on the third node when two are swapped back", nil, func(m *moving) {
		m.startLoad(m.source)
		m.follow()
		members := m.leaderLast()
		third := members[2]
		m.nodes.toEtcd(members[:2]...)
		must(m.clients.To(m.ctx(), m.load.Load, third.ClientURL()))
		must(m.load.AwaitWrites(m.ctx(), 200))
		m.nodes.await(third, m.nodes.nodesAsTheyRun(true))

		ginkgo.By("restarting the third, whose copy has no quorum")
		m.moveClients(m.cluster)
		m.nodes.toRung(third)
		gomega.Expect(anonymousOn(third).tryAll(m.ctx(), 1)).To(gomega.HaveEach(gomega.Succeed()))
		m.follow()
		stay(m)
		m.finishPlanned()
	})

	s.moveSpec(from, "keeps plain etcd from starting while Rung decides, and loses nothing", nil, func(m *moving) {
		m.startLoadOf(trailableLoad, m.source)
		m.follow()
		m.step(admin.MoveCutover)
		for _, member := range m.leaderLast() {
			must(member.Stop(m.ctx()))
			m.nodes.expectBarred(member)
			m.members.restart(member)
			m.nodes.await(member, inPhase(admin.MoveTrailing), m.nodes.nodesAsTheyRun(false), noProblems())
		}
		m.step(admin.MoveBack)
		m.nodes.toEtcd(m.leaderLast()...)
		m.finishPlanned()
	})

	for _, a := range []access{authOff, byPassword} {
		s.moveSpec(from, "with "+a.name+", goes back to etcd when Rung cannot run after the cut-over, and Rung stands down on its return", nil, expectAbandonedInPlace, a.options...)
	}
}

func expectAbandonedInPlace(m *moving) {
	before := m.accounts(m.cluster)
	m.startLoad(m.source)
	m.follow()
	m.step(admin.MoveCutover)
	m.finishPlanned()
	m.load.Close()
	m.kv.put("order/replayed", "")
	m.nodes.awaitLevel()
	members := m.cluster.Members()
	for _, member := range members {
		gomega.Expect(member.SignalChild(syscall.SIGSTOP)).To(gomega.BeTrue())
	}
	m.kv.put("order/late", "")
	m.cluster.Kill()

	ginkgo.By("lifting the bar by hand, and starting etcd")
	for _, member := range members {
		must(os.Remove(filepath.Join(member.DataDir(), barFile)))
		member.Install(m.nodes.etcd)
	}
	launch(m.cluster)
	for _, member := range members {
		client := newCaller(member.ClientConfig())
		_ = client.logIn(m.ctx()) // it may be refused too
		expectRefused("a client of "+member.Name, client.tryAll(m.ctx(), 1))
	}
	succeeds(m.abandon(m.cluster.ClientFlags()))
	must(m.cluster.AwaitReady(m.ctx()))
	gomega.Expect(m.accounts(m.cluster)).To(gomega.Equal(before))
	m.kv.put("order/since", "")
	expectEtcdsKeys := func(on *cluster.Member) {
		ginkgo.GinkgoHelper()
		gomega.Expect(keysOn(m.ctx(), got(on.Client(m.ctx())), "order/")).To(gomega.HaveExactElements("order/replayed", "order/since"))
	}
	m.startLoad(m.source)

	for _, member := range m.leaderLast() {
		expectEtcdsKeys(member)
		m.nodes.toRung(member)
		expectEtcdsKeys(member)
	}
	m.nodes.await(members[0], inPhase(admin.MoveAbandoned), m.nodes.nodesAsTheyRun(true))
	gomega.Expect(m.missing("order/")).To(gomega.HaveExactElements("order/late"))
	refuses(m.try(admin.MoveCutover), "abandoned")
	m.step(admin.MoveReseed)
	m.nodes.awaitCopy()
	stay(m)
	expectEtcdsKeys(members[0])
	m.finishPlanned()
}
