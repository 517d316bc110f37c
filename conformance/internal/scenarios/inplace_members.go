package scenarios

import (
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// inPlaceMemberSpecs change the members in the middle of a replacement.
func (s *suite) inPlaceMemberSpecs(from origin) {
	s.moveSpec(from, "takes in a member that is added and one that is removed before the copy begins", nil, func(m *moving) {
		m.startLoad(m.source)
		members := m.leaderLast()
		m.nodes.toRung(members[:2]...)
		addNode(m, members[1])
		removeNode(m, members[0])
		m.nodes.await(members[1], inPhase(admin.MoveSwapping), m.nodes.nodesAsTheyRun(true))
		m.follow()
		stayWithMembers(m)
	})

	s.moveSpec(from, "copies again when a member is added, and when one is removed, while it follows", nil, func(m *moving) {
		m.startLoad(m.source)
		m.follow()
		addNode(m, m.cluster.Members()[0])
		refuses(m.try(admin.MoveCutover), "not every node")
		m.follow()
		m.step(admin.MoveCutover)
		m.step(admin.MoveBack)

		removeNode(m, got(m.cluster.RungLeader(m.ctx())))
		m.nodes.awaitCopy()
		stayWithMembers(m)
	})

	s.moveSpec(from, "takes in a member that joins with Rung's binary on an empty directory", nil, func(m *moving) {
		m.startLoad(m.source)
		m.follow()
		joined := got(m.cluster.Join(m.ctx(), m.nodes.rung, cluster.Voter))
		m.moveClients(m.cluster)
		m.nodes.awaitCopy()
		m.nodes.toEtcd(joined)
		m.follow()
		stayWithMembers(m)
	})

	s.moveSpec(from, "refuses changes of members while Rung decides, and takes them after finalize", nil, func(m *moving) {
		m.follow()
		refuses(m.try(admin.MovePromote), "in place")
		m.step(admin.MoveCutover)
		follower, url := m.leaderLast()[0], []string{"http://" + got(m.cluster.SpareAddress())}
		refused := gomega.MatchError(haveLineWith("move back", "finalize"))
		gomega.Expect(errorOf(m.client().MemberAdd(m.ctx(), url))).To(refused)
		gomega.Expect(errorOf(m.client().MemberAddAsLearner(m.ctx(), url))).To(refused)
		gomega.Expect(errorOf(m.client().MemberUpdate(m.ctx(), follower.ID(), url))).To(refused)
		gomega.Expect(errorOf(m.client().MemberRemove(m.ctx(), follower.ID()))).To(refused)
		m.nodes.await(follower, inPhase(admin.MoveTrailing), m.nodes.nodesAsTheyRun(false), noProblems())

		m.step(admin.MoveFinalize)
		got(m.cluster.Join(m.ctx(), m.nodes.rung, cluster.Voter))
		m.admin.awaitVoters(4)
		must(m.cluster.Remove(m.ctx(), follower))
		m.check.finish()
	})
}

// addNode adds a member that runs plain etcd, and waits until a member that runs Rung has noticed.
func addNode(m *moving, observer *cluster.Member) {
	ginkgo.GinkgoHelper()
	ginkgo.By("adding a member")
	got(m.cluster.Join(m.ctx(), m.nodes.etcd, cluster.Voter))
	m.moveClients(m.cluster)
	m.nodes.await(observer, inPhase(admin.MoveSwapping), m.nodes.nodesAsTheyRun(true))
}

func removeNode(m *moving, leaving *cluster.Member) {
	ginkgo.GinkgoHelper()
	ginkgo.By("removing " + leaving.Name)
	others := slices.DeleteFunc(m.cluster.Endpoints(), func(url string) bool { return url == leaving.ClientURL() })
	must(m.clients.To(m.ctx(), m.load.Load, others...))
	m.nodes.stopping(func() { must(m.cluster.Remove(m.ctx(), leaving)) })
	m.load.awaitTraffic()
}

// stayWithMembers ends a replacement, after which Rung must have the members that etcd had.
func stayWithMembers(m *moving) {
	ginkgo.GinkgoHelper()
	members := func() []string { return got(check.Observe(m.ctx(), m.cluster.Members()[0])).Members }
	before := members()
	stay(m)
	gomega.Expect(members()).To(gomega.Equal(before))
	m.finishPlanned()
}
