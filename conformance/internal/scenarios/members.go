package scenarios

import (
	"fmt"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/internal/cluster"
)

func (s *suite) memberSpecs() {
	s.spec("promotes a learner only once it runs, and refuses what would lose the quorum", tags(Quick), func(f *fixture) {
		spare := spareURL(f)
		c := f.setup.start(s.newest())
		f.kv.fill(10)
		founders := f.leaderLast()
		client := got(founders[2].Client(f.ctx()))

		learner := got(c.Add(f.ctx(), f.settings(s.newest()), cluster.Learner))
		gomega.Expect(client.MemberPromote(f.ctx(), learner.ID())).Error().To(gomega.MatchError(rpctypes.ErrMemberLearnerNotReady))
		gomega.Expect(client.MemberAddAsLearner(f.ctx(), []string{spare})).Error().To(gomega.MatchError(rpctypes.ErrTooManyLearners))
		gomega.Expect(client.MemberAdd(f.ctx(), []string{learner.PeerURL()})).Error().To(gomega.MatchError(rpctypes.ErrPeerURLExist))
		f.members.restart(learner)
		gomega.Expect(got(learner.Client(f.ctx())).Put(f.ctx(), "key", "")).Error().To(gomega.MatchError(gomega.ContainSubstring("not supported for learner")))

		// Two of three voters are left, and the learner does not count.
		must(founders[0].Stop(f.ctx()))
		gomega.Expect(client.MemberRemove(f.ctx(), founders[1].ID())).Error().To(gomega.MatchError(rpctypes.ErrUnhealthy))
		gomega.Expect(client.MemberAdd(f.ctx(), []string{spare})).Error().To(gomega.MatchError(rpctypes.ErrUnhealthy))

		must(c.Promote(f.ctx(), learner))
		gomega.Expect(client.MemberPromote(f.ctx(), learner.ID())).Error().To(gomega.MatchError(rpctypes.ErrMemberNotLearner))
		must(c.Remove(f.ctx(), founders[0]))
		f.admin.awaitVoters(3)
		// The quorum now needs the promoted member.
		must(founders[1].Stop(f.ctx()))
		got(f.client().Put(f.ctx(), "key", "value"))
		f.members.restart(founders[1])
		f.check.finish()
	})

	s.spec("removes the leader until one member is left, and grows again", tags(Quick), func(f *fixture) {
		c := f.setup.startLoaded(s.newest())
		for left := 2; left > 0; left-- {
			leader := f.leader()
			ginkgo.By("removing " + leader.Name)
			var staying []string
			for _, m := range slices.DeleteFunc(c.Running(), func(m *cluster.Member) bool { return m == leader }) {
				staying = append(staying, m.ClientURL())
			}
			f.load.SetEndpoints(staying...)
			leader.AllowExit()
			got(got(leader.Client(f.ctx())).MemberRemove(f.ctx(), leader.ID()))
			gomega.Expect(succeeds(got(leader.AwaitExit(f.ctx())))).To(haveLineWith("removed from the cluster"))
			gomega.Expect(leader.DataFile("leaving")).NotTo(gomega.BeAnExistingFile())
			f.admin.awaitVoters(left)
			f.load.awaitTraffic()
		}
		last := c.Running()[0]
		gomega.Expect(f.client().MemberRemove(f.ctx(), last.ID())).Error().To(gomega.MatchError(rpctypes.ErrMemberNotEnoughStarted))
		f.members.restart(last)

		got(c.Join(f.ctx(), f.settings(s.newest()), cluster.Voter))
		f.admin.awaitVoters(2)
		f.load.awaitTraffic()
		f.check.finish()
	})

	s.spec("keeps out a member that was removed while it was down", nil, func(f *fixture) {
		c := f.setup.start(s.newest())
		removed := f.leaderLast()[0]
		must(removed.Stop(f.ctx()))
		must(c.Remove(f.ctx(), removed))
		gomega.Expect(got(removed.StartRefused(f.ctx())).Output).To(haveLineWith("removed from the cluster"))

		must(removed.Wipe())
		refuses(got(removed.StartRefused(f.ctx())), "was removed", "member add")
		f.admin.awaitVoters(2)
		f.check.finish()
	})

	s.spec("moves a member to another peer URL", nil, func(f *fixture) {
		spare := spareURL(f)
		f.setup.startLoaded(s.newest())
		members := f.leaderLast()
		moved := members[0]
		gomega.Expect(f.client().MemberUpdate(f.ctx(), moved.ID(), []string{members[1].PeerURL()})).Error().To(gomega.MatchError(rpctypes.ErrPeerURLExist))
		must(moved.Stop(f.ctx()))
		got(f.client().MemberUpdate(f.ctx(), moved.ID(), []string{spare}))
		moved.Flags = []string{"--listen-peer-urls=" + spare, "--initial-advertise-peer-urls=" + spare}
		f.members.restart(members...)
		f.members.moveLeader(moved)
		f.check.finishPlanned()
		gomega.Expect(got(f.client().MemberList(f.ctx())).Members).To(gomega.ContainElement(gomega.And(
			gomega.HaveField("ID", moved.ID()), gomega.HaveField("PeerURLs", []string{spare}))))
	})

	for _, p := range s.pairs() {
		if !p.quick {
			continue
		}
		s.spec(fmt.Sprintf("upgrades from %s to %s by adding new members and removing old ones", p.older, p.newer), tags(p.up()), func(f *fixture) {
			c := f.setup.startLoaded(p.older)
			for _, old := range c.Members() {
				got(c.Join(f.ctx(), f.settings(p.newer), cluster.Voter))
				f.admin.awaitIdle(p.older)
				f.load.SetEndpoints(c.Endpoints()[1:]...)
				f.load.awaitTraffic()
				must(c.Remove(f.ctx(), old))
			}
			f.versions.awaitSettled(p.newer)
			f.admin.awaitVoters(3)
			f.check.finish()
		})
	}
}

// spareURL reserves a peer URL, by creating a cluster that never starts. It
// must be called before the spec's own cluster is created.
func spareURL(f *fixture) string {
	ginkgo.GinkgoHelper()
	return f.setup.create(f.newest(), withSize(1)).Members()[0].PeerURL()
}
