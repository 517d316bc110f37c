package scenarios

import (
	"fmt"

	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/cluster"
)

func (s *suite) holdSpecs() {
	for _, p := range s.pairs() {
		if !p.quick {
			continue
		}
		text := fmt.Sprintf("runs %s at %s, goes back with no other step, and rises when finalized", p.newer, p.older)
		s.spec(text, tags(p.up(), when(p.widest, Quick)), func(w *world) {
			c := w.startLoaded(p.older, withEagerCheckpoints())
			for range 2 {
				gomega.Expect(succeeds(w.ctl("hold"))).To(haveLineWith("held at " + string(p.older)))
			}
			w.replace(p.newer, w.leaderLast()...)
			w.useStoredForms()
			gomega.Expect(w.awaitRest(p.older).NextStep).To(haveLineWith("rungctl finalize", string(p.newer), string(p.older)))
			w.expectCalls(c.Members()[0], p.older)

			w.roll(p.older)
			w.replace(p.newer, w.leaderLast()...)
			w.awaitRest(p.older)
			for range 2 {
				gomega.Expect(succeeds(w.ctl("finalize"))).To(haveLineWith("cluster version is " + string(p.newer)))
				w.expectAllAt(cluster.Settled(p.newer))
			}
			w.finishPlanned()
		})
	}

	s.spec("outlasts the death of every member, a snapshot and a new member", nil, func(w *world) {
		c := w.startLoaded(s.oldest(), withShortLog())
		away := w.leaderLast()[0]
		must(away.Stop(w.step()))
		succeeds(w.ctl("hold"))
		away.Binary = w.binary(s.newest())
		w.catchUpBySnapshot(away)

		c.Kill()
		for _, m := range c.Members() {
			m.Binary = away.Binary
		}
		must(c.Start(w.step()))
		w.moveLeader(away)
		got(c.Join(w.step(), w.settings(s.newest()), cluster.Voter))
		gomega.Expect(w.awaitRest(s.oldest()).Held).To(gomega.BeTrue())
		w.finish()
	})

	s.spec("abandons a raise that waits for a dead member, so that all can go back", nil, func(w *world) {
		w.startLoaded(s.oldest())
		succeeds(w.ctl("hold"))
		w.replace(s.newest(), w.leaderLast()...)
		dead := w.leaderLast()[0]
		dead.Kill()

		gomega.Expect(succeeds(w.ctl("finalize"))).To(haveLineWith("Next:", dead.Name))
		must(w.cluster.AwaitVersions(w.step(), cluster.Versions{Cluster: s.oldest(), Storage: s.newest()}))
		succeeds(w.ctl("hold"))
		w.expectClusterAt(s.oldest())

		w.replace(s.oldest(), dead)
		w.roll(s.oldest())
		w.finish()
	})
}
