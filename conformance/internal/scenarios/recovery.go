package scenarios

import (
	"fmt"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

func (s *suite) recoverySpecs() {
	s.snapshotSpecs()
	s.killSpecs()
	s.lostLeaderSpecs()

	s.spec("replaces a member with an empty one, as a learner first", tags(Etcd), func(f *fixture) {
		c := f.setup.startLoaded(s.newest())
		joiner := got(c.Join(f.ctx(), f.settings(s.newest()), cluster.Learner))
		must(c.Promote(f.ctx(), joiner))
		f.load.SetEndpoints(c.Endpoints()[1:]...)
		f.load.awaitTraffic()
		must(c.Remove(f.ctx(), c.Members()[0]))
		f.load.awaitTraffic()
		f.check.finish()
		gomega.Expect(got(f.client().MemberList(f.ctx())).Members).To(gomega.HaveLen(3))
	})
}

func (s *suite) snapshotSpecs() {
	s.spec("catches up by snapshot, and restarts from it", tags(Quick, Etcd), func(f *fixture) {
		f.setup.startLoaded(s.newest(), withShortLog())
		follower := f.leaderLast()[0]
		f.members.catchUpBySnapshot(follower)
		f.members.restart(follower)
		f.members.moveLeader(follower)
		f.check.finish()
	})

	for _, p := range s.pairs() {
		text := fmt.Sprintf("sends snapshots between %s and %s in a mixed cluster", p.older, p.newer)
		s.spec(text, tags(p.up(), p.down(), when(p.widest, Quick), when(p.adjacent, Etcd)), func(f *fixture) {
			members := f.setup.startLoaded(p.older, withShortLog()).Members()
			f.members.moveLeader(members[0])
			members[1].Binary = f.binary(p.newer)
			f.members.catchUpBySnapshot(members[1])
			f.members.moveLeader(members[1])
			f.members.catchUpBySnapshot(members[2])
			f.versions.expectClusterAt(p.older)
			f.check.finish()
		})
	}

	if s.OtherBackend != "" {
		s.spec("sends a snapshot to a member on another backend", tags("mixed-backends", Quick), func(f *fixture) {
			members := f.setup.startLoaded(s.newest(), withShortLog(), withSecondBackend(s.OtherBackend)).Members()
			f.members.moveLeader(members[0])
			f.members.catchUpBySnapshot(members[1])
			f.check.finish()
		})
	}
}

func (s *suite) killSpecs() {
	for _, release := range s.releases {
		quick := when(release == s.newest(), Quick)

		s.spec(fmt.Sprintf("survives kill -9 of all members at once on %s", release), tags(quick, Etcd), func(f *fixture) {
			c := f.setup.startLoaded(release)
			for range 2 {
				ginkgo.By("killing every member")
				c.Kill()
				must(c.Start(f.ctx()))
				f.load.awaitTraffic()
			}
			f.check.finish()
		})

		s.spec(fmt.Sprintf("survives kill -9 of each member in turn on %s", release), tags(quick, Etcd), func(f *fixture) {
			f.setup.startLoaded(release, withShortLog())
			for _, m := range f.leaderLast() {
				ginkgo.By("killing " + m.Name)
				m.Kill()
				f.members.restart(m)
			}
			f.check.finish()
		})
	}
}

// lostLeaderSpecs cut off a leader that does not learn that it was replaced.
func (s *suite) lostLeaderSpecs() {
	// awaitSuccessor waits until the others commit a write without the leader.
	awaitSuccessor := func(f *fixture, lost *cluster.Member) {
		f.eventually(f.leader).ShouldNot(gomega.BeIdenticalTo(lost))
		got(got(f.leader().Client(f.ctx())).Put(f.ctx(), "successor", "elected"))
	}

	s.spec("replaces a paused leader", tags(Etcd), func(f *fixture) {
		f.setup.startLoaded(s.newest())
		leader := f.leader()
		leader.Pause()
		awaitSuccessor(f, leader)
		leader.Resume()
		f.load.awaitTraffic()
		f.check.finish()
	})

	s.spec("replaces a leader that is cut off", tags(Etcd), func(f *fixture) {
		c := f.setup.startLoaded(s.newest(), withProxies, withTLS)
		leader := f.leader()
		must(c.Isolate(leader))
		awaitSuccessor(f, leader)
		c.Heal()
		f.load.awaitTraffic()
		f.check.finish()
	})

	s.spec("replaces a leader that can send but not hear", tags(Etcd), func(f *fixture) {
		c := f.setup.startLoaded(s.newest(), withProxies)
		leader := f.leader()
		for _, m := range slices.DeleteFunc(c.Members(), func(m *cluster.Member) bool { return m == leader }) {
			must(c.Block(m, leader))
		}
		awaitSuccessor(f, leader)
		c.Heal()
		f.load.awaitTraffic()
		f.check.finish()
	})
}
