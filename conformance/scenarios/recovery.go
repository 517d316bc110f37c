package scenarios

import (
	"fmt"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/cluster"
)

func (s *suite) recoverySpecs() {
	s.snapshotSpecs()
	s.killSpecs()
	s.lostLeaderSpecs()

	s.spec("replaces a member with an empty one, as a learner first", tags(Etcd), func(w *world) {
		c := w.startLoaded(s.newest())
		joiner := got(c.Join(w.step(), w.settings(s.newest()), cluster.Learner))
		must(c.Promote(w.step(), joiner))
		w.load.SetEndpoints(c.Endpoints()[1:]...)
		w.traffic()
		must(c.Remove(w.step(), c.Members()[0]))
		w.traffic()
		w.finish()
		gomega.Expect(got(w.client().MemberList(w.step())).Members).To(gomega.HaveLen(3))
	})
}

func (s *suite) snapshotSpecs() {
	s.spec("catches up by snapshot, and restarts from it", tags(Quick, Etcd), func(w *world) {
		w.startLoaded(s.newest(), withShortLog())
		follower := w.leaderLast()[0]
		w.catchUpBySnapshot(follower)
		w.restart(follower)
		w.moveLeader(follower)
		w.finish()
	})

	for _, p := range s.pairs() {
		text := fmt.Sprintf("sends snapshots between %s and %s in a mixed cluster", p.older, p.newer)
		s.spec(text, tags(p.up(), p.down(), when(p.widest, Quick), when(p.adjacent, Etcd)), func(w *world) {
			members := w.startLoaded(p.older, withShortLog()).Members()
			w.moveLeader(members[0])
			members[1].Binary = w.binary(p.newer)
			w.catchUpBySnapshot(members[1])
			w.moveLeader(members[1])
			w.catchUpBySnapshot(members[2])
			w.expectClusterAt(p.older)
			w.finish()
		})
	}

	if s.OtherBackend != "" {
		s.spec("sends a snapshot to a member on another backend", tags("mixed-backends", Quick), func(w *world) {
			members := w.startLoaded(s.newest(), withShortLog(), withSecondBackend(s.OtherBackend)).Members()
			w.moveLeader(members[0])
			w.catchUpBySnapshot(members[1])
			w.finish()
		})
	}
}

func (s *suite) killSpecs() {
	for _, release := range s.releases {
		quick := when(release == s.newest(), Quick)

		s.spec(fmt.Sprintf("survives kill -9 of all members at once on %s", release), tags(quick, Etcd), func(w *world) {
			c := w.startLoaded(release)
			for range 2 {
				ginkgo.By("killing every member")
				c.Kill()
				must(c.Start(w.step()))
				w.traffic()
			}
			w.finish()
		})

		s.spec(fmt.Sprintf("survives kill -9 of each member in turn on %s", release), tags(quick, Etcd), func(w *world) {
			w.startLoaded(release, withShortLog())
			for _, m := range w.leaderLast() {
				ginkgo.By("killing " + m.Name)
				m.Kill()
				w.restart(m)
			}
			w.finish()
		})
	}
}

// lostLeaderSpecs take away a leader that goes on believing in itself.
func (s *suite) lostLeaderSpecs() {
	// awaitSuccessor waits until the others commit a write without the leader.
	awaitSuccessor := func(w *world, lost *cluster.Member) {
		w.eventually(w.leader).ShouldNot(gomega.BeIdenticalTo(lost))
		got(got(w.leader().Client(w.step())).Put(w.step(), "successor", "elected"))
	}

	s.spec("replaces a paused leader", tags(Etcd), func(w *world) {
		w.startLoaded(s.newest())
		leader := w.leader()
		leader.Pause()
		awaitSuccessor(w, leader)
		leader.Resume()
		w.traffic()
		w.finish()
	})

	s.spec("replaces a leader that is cut off", tags(Etcd), func(w *world) {
		c := w.startLoaded(s.newest(), withProxies, withTLS)
		leader := w.leader()
		must(c.Isolate(leader))
		awaitSuccessor(w, leader)
		c.Heal()
		w.traffic()
		w.finish()
	})

	s.spec("replaces a leader that can send but not hear", tags(Etcd), func(w *world) {
		c := w.startLoaded(s.newest(), withProxies)
		leader := w.leader()
		for _, m := range slices.DeleteFunc(c.Members(), func(m *cluster.Member) bool { return m == leader }) {
			must(c.Block(m, leader))
		}
		awaitSuccessor(w, leader)
		c.Heal()
		w.traffic()
		w.finish()
	})
}
