package scenarios

import (
	"syscall"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// inPlaceFaultSpecs kill one of the two servers of a node.
func (s *suite) inPlaceFaultSpecs(from origin) {
	s.moveSpec(from, "starts its etcd again after a crash in each phase", nil, func(m *moving) {
		inEachPhase(m, func(member *cluster.Member) {
			child := member.Child()
			ginkgo.By("killing the etcd of " + member.Name)
			gomega.Expect(member.SignalChild(syscall.SIGKILL)).To(gomega.BeTrue())
			m.eventually(member.Child).ShouldNot(gomega.BeElementOf(0, child))
			must(member.AwaitReady(m.ctx()))
		}, false)
	})
	s.moveSpec(from, "takes its etcd with it when it is killed in each phase", nil, func(m *moving) {
		inEachPhase(m, func(member *cluster.Member) {
			child := member.Child()
			gomega.Expect(cluster.Exists(child)).To(gomega.BeTrue())
			ginkgo.By("killing the Rung of " + member.Name)
			member.Kill()
			m.eventually(func() bool { return cluster.Exists(child) }).Should(gomega.BeFalse())
			must(member.Restart(m.ctx()))
		}, true)
	})
	s.moveSpec(from, "can be swapped back at once after it was killed", nil, func(m *moving) {
		m.startLoad(m.source)
		m.follow()
		m.nodes.stopping(func() {
			m.cluster.Kill()
			for _, member := range m.cluster.Members() {
				member.Install(m.nodes.etcd)
			}
			must(m.cluster.Start(m.ctx()))
		})
		m.load.awaitTraffic()
		m.finishPlanned()
	})
	s.moveSpec(from, "finalizes by force without a node, which sets its etcd aside when it returns", nil, expectFinalizedWithoutNode)
}

// inEachPhase takes a replacement to its end, and has a node crash and recover in each phase. While
// Rung decides, that may fail a request only if the crash is Rung's.
func inEachPhase(m *moving, crash func(*cluster.Member), ofRung bool) {
	m.kv.putMany("seeded/", 4000, incompressible(8<<10))
	m.startLoadOf(trailableLoad, m.source)
	members := m.leaderLast()
	crashNow := func(member *cluster.Member) {
		m.nodes.stopping(func() {
			crash(member)
			must(m.cluster.AwaitReady(m.ctx()))
		})
		m.load.awaitTraffic()
	}
	m.nodes.toRung(members[:2]...)
	crashNow(members[0])
	m.nodes.await(members[0], inPhase(admin.MoveSwapping), m.nodes.nodesAsTheyRun(true), noProblems())

	// The seeding could be over by the time that the last member has served some writes.
	m.nodes.stopping(func() { must(members[2].Stop(m.ctx())) })
	members[2].Install(m.nodes.rung)
	must(members[2].Start())
	m.nodes.await(members[0], inPhase(admin.MoveSeeding))
	crashNow(got(m.cluster.RungLeader(m.ctx())))
	m.nodes.awaitCopy()

	crashNow(m.leader())
	m.nodes.awaitCopy()

	m.step(admin.MoveCutover)
	for _, member := range members {
		if ofRung {
			crashNow(member)
		} else {
			crash(member)
		}
		m.nodes.await(member, inPhase(admin.MoveTrailing), m.nodes.nodesAsTheyRun(false), noProblems())
	}
	m.insist(admin.MoveBack)
	stay(m)
	m.finishPlanned()
}

func expectFinalizedWithoutNode(m *moving) {
	m.startLoad(m.source)
	m.follow()
	m.step(admin.MoveCutover)
	members := m.leaderLast()
	away := members[0]
	must(away.Stop(m.ctx()))
	gomega.Expect(m.step(admin.MoveFinalize, "--force")).To(haveLineWith("not every node", away.Name))
	m.nodes.awaitEtcdGone(members[1:]...)

	m.nodes.expectBarred(away)
	m.members.restart(away)
	m.nodes.awaitEtcdGone(away)
	must(away.Swap(m.ctx(), m.nodes.rungWithoutEtcd()))
	m.load.awaitTraffic()
	m.finishPlanned()
}
