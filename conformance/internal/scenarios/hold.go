package scenarios

import (
	"fmt"

	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

func (s *suite) holdSpecs() {
	for _, p := range s.pairs() {
		if !p.quick {
			continue
		}
		text := fmt.Sprintf("runs %s at %s, goes back with no other step, and rises when finalized", p.newer, p.older)
		s.spec(text, tags(p.up(), when(p.widest, Quick)), func(f *fixture) {
			c := f.setup.startLoaded(p.older, withEagerCheckpoints())
			for range 2 {
				gomega.Expect(succeeds(f.ctl.run("hold"))).To(haveLineWith("held at " + string(p.older)))
			}
			f.members.replace(p.newer, f.leaderLast()...)
			useStoredForms(f)
			gomega.Expect(f.admin.awaitIdle(p.older).NextStep).To(haveLineWith("rungctl finalize", string(p.newer), string(p.older)))
			expectCalls(f, c.Members()[0], p.older)

			f.versions.roll(p.older)
			f.members.replace(p.newer, f.leaderLast()...)
			f.admin.awaitIdle(p.older)
			for range 2 {
				gomega.Expect(succeeds(f.ctl.run("finalize"))).To(haveLineWith("cluster version is " + string(p.newer)))
				f.versions.expectAllAt(cluster.Settled(p.newer))
			}
			f.check.finishPlanned()
		})
	}

	s.spec("outlasts the death of every member, a snapshot and a new member", nil, func(f *fixture) {
		c := f.setup.startLoaded(s.oldest(), withShortLog())
		away := f.leaderLast()[0]
		must(away.Stop(f.ctx()))
		succeeds(f.ctl.run("hold"))
		away.Binary = f.binary(s.newest())
		f.members.catchUpBySnapshot(away)

		c.Kill()
		for _, m := range c.Members() {
			m.Binary = away.Binary
		}
		must(c.Start(f.ctx()))
		f.members.moveLeader(away)
		got(c.Join(f.ctx(), f.settings(s.newest()), cluster.Voter))
		gomega.Expect(f.admin.awaitIdle(s.oldest()).Held).To(gomega.BeTrue())
		f.check.finish()
	})

	s.spec("abandons a raise that waits for a dead member, so that all can go back", nil, func(f *fixture) {
		f.setup.startLoaded(s.oldest())
		succeeds(f.ctl.run("hold"))
		f.members.replace(s.newest(), f.leaderLast()...)
		dead := f.leaderLast()[0]
		dead.Kill()

		gomega.Expect(succeeds(f.ctl.run("finalize"))).To(haveLineWith("Next:", dead.Name))
		must(f.cluster.AwaitVersions(f.ctx(), cluster.Versions{Cluster: s.oldest(), Storage: s.newest()}))
		succeeds(f.ctl.run("hold"))
		f.versions.expectClusterAt(s.oldest())

		f.members.replace(s.oldest(), dead)
		f.versions.roll(s.oldest())
		f.check.finish()
	})
}
