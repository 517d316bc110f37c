package scenarios

import (
	"fmt"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/conformance/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

func (s *suite) memberSpecs() {
	s.spec("promotes a learner only once it runs, and refuses what would lose the quorum", tags(Quick), func(w *world) {
		spare := w.spareURL()
		c := w.start(s.newest())
		w.fill(10)
		founders := w.leaderLast()
		client := got(founders[2].Client(w.step()))

		learner := got(c.Add(w.step(), w.settings(s.newest()), cluster.Learner))
		gomega.Expect(client.MemberPromote(w.step(), learner.ID())).Error().To(gomega.MatchError(rpctypes.ErrMemberLearnerNotReady))
		gomega.Expect(client.MemberAddAsLearner(w.step(), []string{spare})).Error().To(gomega.MatchError(rpctypes.ErrTooManyLearners))
		gomega.Expect(client.MemberAdd(w.step(), []string{learner.PeerURL()})).Error().To(gomega.MatchError(rpctypes.ErrPeerURLExist))
		w.restart(learner)
		gomega.Expect(got(learner.Client(w.step())).Put(w.step(), "key", "")).Error().To(gomega.MatchError(gomega.ContainSubstring("not supported for learner")))

		// Two of three voters are left, and the learner does not count.
		must(founders[0].Stop(w.step()))
		gomega.Expect(client.MemberRemove(w.step(), founders[1].ID())).Error().To(gomega.MatchError(rpctypes.ErrUnhealthy))
		gomega.Expect(client.MemberAdd(w.step(), []string{spare})).Error().To(gomega.MatchError(rpctypes.ErrUnhealthy))

		must(c.Promote(w.step(), learner))
		gomega.Expect(client.MemberPromote(w.step(), learner.ID())).Error().To(gomega.MatchError(rpctypes.ErrMemberNotLearner))
		must(c.Remove(w.step(), founders[0]))
		w.awaitVoters(3)
		// The quorum now needs the promoted member.
		must(founders[1].Stop(w.step()))
		got(w.client().Put(w.step(), "key", "value"))
		w.restart(founders[1])
		w.finish()
	})

	s.spec("removes the leader until one member is left, and grows again", tags(Quick), func(w *world) {
		c := w.startLoaded(s.newest())
		for left := 2; left > 0; left-- {
			leader := w.leader()
			ginkgo.By("removing " + leader.Name)
			var staying []string
			for _, m := range slices.DeleteFunc(c.Running(), func(m *cluster.Member) bool { return m == leader }) {
				staying = append(staying, m.ClientURL())
			}
			w.load.SetEndpoints(staying...)
			leader.AllowExit()
			got(got(leader.Client(w.step())).MemberRemove(w.step(), leader.ID()))
			gomega.Expect(succeeds(got(leader.AwaitExit(w.step())))).To(haveLineWith("removed from the cluster"))
			w.awaitVoters(left)
			w.traffic()
		}
		last := c.Running()[0]
		gomega.Expect(w.client().MemberRemove(w.step(), last.ID())).Error().To(gomega.MatchError(rpctypes.ErrMemberNotEnoughStarted))
		w.restart(last)

		got(c.Join(w.step(), w.settings(s.newest()), cluster.Voter))
		w.awaitVoters(2)
		w.traffic()
		w.finish()
	})

	s.spec("keeps out a member that was removed while it was down", nil, func(w *world) {
		c := w.start(s.newest())
		removed := w.leaderLast()[0]
		must(removed.Stop(w.step()))
		must(c.Remove(w.step(), removed))
		gomega.Expect(got(removed.StartRefused(w.step())).Output).To(haveLineWith("removed from the cluster"))

		must(removed.Wipe())
		refuses(got(removed.StartRefused(w.step())), "was removed", "member add")
		w.awaitVoters(2)
		w.finish()
	})

	s.spec("moves a member to another peer URL", nil, func(w *world) {
		spare := w.spareURL()
		w.startLoaded(s.newest())
		members := w.leaderLast()
		moved := members[0]
		gomega.Expect(w.client().MemberUpdate(w.step(), moved.ID(), []string{members[1].PeerURL()})).Error().To(gomega.MatchError(rpctypes.ErrPeerURLExist))
		must(moved.Stop(w.step()))
		got(w.client().MemberUpdate(w.step(), moved.ID(), []string{spare}))
		moved.Flags = []string{"--listen-peer-urls=" + spare, "--initial-advertise-peer-urls=" + spare}
		w.restart(members...)
		w.moveLeader(moved)
		w.finishPlanned()
		gomega.Expect(got(w.client().MemberList(w.step())).Members).To(gomega.ContainElement(gomega.And(
			gomega.HaveField("ID", moved.ID()), gomega.HaveField("PeerURLs", []string{spare}))))
	})

	for _, p := range s.pairs() {
		if !p.quick {
			continue
		}
		s.spec(fmt.Sprintf("upgrades from %s to %s by adding new members and removing old ones", p.older, p.newer), tags(p.up()), func(w *world) {
			c := w.startLoaded(p.older)
			for _, old := range c.Members() {
				got(c.Join(w.step(), w.settings(p.newer), cluster.Voter))
				w.awaitRest(p.older)
				w.load.SetEndpoints(c.Endpoints()[1:]...)
				w.traffic()
				must(c.Remove(w.step(), old))
			}
			w.awaitSettled(p.newer)
			w.awaitVoters(3)
			w.finish()
		})
	}
}

// spareURL reserves a peer URL, by creating a cluster that never starts. It
// must be called before the spec's own cluster is created.
func (w *world) spareURL() string {
	ginkgo.GinkgoHelper()
	return w.create(w.newest(), withSize(1)).Members()[0].PeerURL()
}

// awaitVoters waits until the cluster has so many members, and all vote.
func (w *world) awaitVoters(n int) {
	ginkgo.GinkgoHelper()
	w.awaitStatus(fmt.Sprint(n, " voters"), func(s *admin.Status) bool {
		return len(s.Members) == n && !slices.ContainsFunc(s.Members, func(m admin.Member) bool {
			return m.Role != admin.Leader && m.Role != admin.Follower
		})
	})
}
