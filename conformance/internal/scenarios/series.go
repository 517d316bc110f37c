package scenarios

import (
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

// seriesSpecs check that no tool confuses 3.7.0 with 3.7.200.
func (s *suite) seriesSpecs() {
	p := pair{older: v37, newer: v37200}

	s.spec("names each exactly in advice and refusals", tags(p.up(), p.down(), Quick), func(f *fixture) {
		members := f.setup.start(v37).Members()
		succeeds(f.ctl.run("hold"))
		f.members.replace(v37200, members[0])
		gomega.Expect(f.admin.awaitIdle(v37).NextStep).To(gomega.MatchRegexp(`restart m\d, m\d on 3\.7\.200,.* restart m1 on 3\.7\.0\.`))
		f.members.replace(v37200, members[1:]...)
		gomega.Expect(succeeds(f.ctl.run("finalize"))).To(haveLineWith("every member runs 3.7.200"))

		refuses(f.ctl.run("downgrade", "3.7"), "3.7 means 3.7.200", "`rungctl downgrade 3.7.0`")
		must(members[0].Stop(f.ctx()))
		f.members.expectRefusedOn(members[0], f.binary(v37), "`rungctl downgrade 3.7.0`", "--target-version 3.7.0")
		gomega.Expect(succeeds(f.offline.run(members[0], "migrate", "--target-version=3.7"))).To(haveLineWith("3.7 means 3.7.200", "3.7.0"))
		f.members.restart(members[0])
		gomega.Expect(succeeds(f.ctl.run("downgrade", "3.7.0"))).To(haveLineWith("can be replaced with 3.7.0"))
		f.versions.expectAllAt(cluster.Versions{Binary: v37200, Cluster: v37, Storage: v37})
	})

	s.spec("takes the series for its newest release, and puts members back on the earlier one", tags(p.up()), func(f *fixture) {
		f.setup.startLoaded(v37)
		failing := startRollout(f, "3.7")
		call := failing.expectCall()
		gomega.Expect(call.to).To(gomega.BeEquivalentTo("3.7"))
		call.exit(1)
		call = failing.expectCall()
		gomega.Expect(call.to).To(gomega.Equal(v37))
		failing.replaceMember(call)
		failing.complete(1)

		rollOutInstalling(f, v37200)
		gomega.Expect(startRollout(f, "3.7").complete(0)).To(gomega.BeEmpty())
		f.check.finishPlanned()
	})

	s.spec("follows a command whose 3.7 is still 3.7.0", nil, func(f *fixture) {
		f.setup.startLoaded(v36)
		gomega.Expect(rollOutInstalling(f, v37).Output()).To(haveLineWith("warning", "installs 3.7.0"))
		f.check.finishPlanned()
	})
}

// rollOutInstalling rolls to "3.7" with a command that installs the release.
func rollOutInstalling(f *fixture, release cluster.Release) *rollout {
	r := startRollout(f, "3.7")
	for range f.cluster.Members() {
		call := r.expectCall()
		call.to = release
		r.replaceMember(call)
	}
	gomega.Expect(r.complete(0)).To(gomega.BeEmpty())
	f.versions.expectAllAt(cluster.Settled(release))
	return r
}
