package scenarios

import (
	"regexp"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

func (s *suite) joinSpecs() {
	s.spec("sends away a binary that is too old, and admits it after the command that it names", tags(Quick), func(f *fixture) {
		c := f.setup.start(v37)
		f.kv.fill(10)
		joiner := got(c.Add(f.ctx(), f.settings(v35), cluster.Voter))
		refuses(got(joiner.StartRefused(f.ctx())), "too old", "3.7", "`rungctl downgrade 3.5`")

		succeeds(f.ctl.run("downgrade", "3.5"))
		f.members.restart(joiner)
		f.admin.awaitVoters(4)
		f.admin.awaitIdle(v35)
		f.check.finish()
	})

	s.spec("sends away a member that has lost its data, and admits it under a new ID", tags(Quick), func(f *fixture) {
		c := f.setup.start(s.newest())
		f.kv.fill(10)
		lost := f.leaderLast()[0]
		must(lost.Stop(f.ctx()))
		must(lost.Wipe())
		for _, state := range []string{"new", "existing"} {
			lost.Flags = []string{"--initial-cluster-state=" + state}
			refuses(got(lost.StartRefused(f.ctx())), "already started", "member remove", "member add")
		}
		must(c.Remove(f.ctx(), lost))
		got(c.Join(f.ctx(), f.settings(s.newest()), cluster.Voter))
		f.admin.awaitVoters(3)
		f.check.finish()
	})

	s.consensusSpecs()
	s.skewSpecs()
	if narrow, err := s.Binaries.Named("narrow"); err == nil {
		s.narrowSpecs(narrow)
	}
}

func (s *suite) consensusSpecs() {
	s.spec("sends away a joiner, and a directory, with another consensus module", nil, func(f *fixture) {
		c := f.setup.start(s.newest())
		own, other := consensusModules(f)
		joiner := got(c.Add(f.ctx(), f.settings(s.newest()), cluster.Voter))
		joiner.Consensus = other
		refuses(got(joiner.StartRefused(f.ctx())), own, other, "backup and restore")

		// Without the flag it takes the cluster's.
		joiner.Consensus = ""
		f.members.restart(joiner)
		must(joiner.Stop(f.ctx()))
		joiner.Consensus = other
		f.members.expectRefusedOn(joiner, joiner.Binary, own, other, "snapshot restore")
		joiner.Consensus = own
		f.members.restart(joiner)
		f.check.finish()
	})

	s.spec("keeps apart founders with different consensus modules", nil, func(f *fixture) {
		f.setup.start(s.newest(), withSize(1))
		own, other := consensusModules(f)
		members := f.setup.create(s.newest()).Members()
		members[2].Consensus = other
		for _, m := range members {
			must(m.Start())
		}
		f.eventually(members[2].Log).Should(haveLineWith(own, other, "backup and restore"))
		must(members[0].AwaitReady(f.ctx()))
		gomega.Expect(members[2].Metric(f.ctx(), "etcd_server_has_leader")).To(gomega.BeZero())
	})
}

// consensusModules returns the running cluster's module, and another of those
// that the server lists when it is asked for one that it lacks.
func consensusModules(f *fixture) (own, other string) {
	ginkgo.GinkgoHelper()
	m := f.cluster.Running()[0]
	own = string(got(f.admin.on(m).Status(f.ctx())).Members[0].Consensus)
	exit := got(m.Offline(f.ctx(), m.Binary, append(m.Args(), "--check-config", "--consensus=absent")...))
	refuses(exit, "no consensus module", own)
	_, list, _ := strings.Cut(exit.Output, "only")
	list, _, _ = strings.Cut(list, "]")
	others := slices.DeleteFunc(regexp.MustCompile(`\w+`).FindAllString(list, -1), func(name string) bool { return name == own })
	if len(others) == 0 {
		ginkgo.Skip("the server has only one consensus module")
	}
	return own, others[0]
}

// awaitRetries waits until a joiner has been told more than once to come back.
func awaitRetries(f *fixture, joiner *cluster.Member, reason string) {
	ginkgo.GinkgoHelper()
	// One round asks each of the other members.
	f.eventually(func() int { return strings.Count(joiner.Log(), reason) }).
		Should(gomega.BeNumerically(">=", len(f.cluster.Members())), joiner.Log)
	gomega.Expect(joiner.Running()).To(gomega.BeTrue())
}

// narrowSpecs use a 3.7 binary whose window begins at 3.6.
func (s *suite) narrowSpecs(narrow cluster.Binary) {
	s.spec("keeps a binary that is too new asking, until the cluster has risen to meet it", tags(Quick), func(f *fixture) {
		c := f.setup.startLoaded(v35)
		founders := f.leaderLast()
		joiner := got(c.Add(f.ctx(), f.settings(v37), cluster.Voter))
		joiner.Binary = narrow
		must(joiner.Start())
		awaitRetries(f, joiner, "too new")
		gomega.Expect(succeeds(f.ctl.run("status"))).To(haveLineWith("Next:", "cannot join below 3.6"))

		f.members.replace(v36, founders...)
		must(joiner.AwaitReady(f.ctx()))
		f.admin.awaitVoters(4)
		f.admin.awaitIdle(v36)
		f.check.finishPlanned()
	})

	s.spec("keeps a binary off data below its window, and the cluster from going below it", nil, func(f *fixture) {
		m := f.setup.startLoaded(v35).Members()[0]
		must(m.Stop(f.ctx()))
		f.members.expectRefusedOn(m, narrow, "3.5", "serves nothing below 3.6", "upgrade")
		f.members.restart(m)

		f.versions.roll(v36)
		must(m.Replace(f.ctx(), narrow))
		refuses(f.ctl.run("downgrade", "3.5"), "3.5", "3.6")
		f.admin.awaitIdle(v36)
		f.members.replace(v36, m)
		f.versions.downgrade(v35)
		f.check.finishPlanned()
	})
}

func (s *suite) skewSpecs() {
	strict := withFlags("--version-skew=none")

	s.spec("forms no mixed cluster under --version-skew=none, and rolls once a majority matches", nil, func(f *fixture) {
		f.setup.startLoaded(v36, strict)
		members := f.leaderLast()
		upgrade := func(m *cluster.Member) {
			must(m.Stop(f.ctx()))
			m.Binary = f.binary(v37)
			must(m.Start())
		}
		expectApart := func(m *cluster.Member) {
			f.eventually(m.Log).Should(haveLineWith("3.6", "3.7", "--version-skew=none forbids"))
			f.load.awaitTraffic()
			f.eventually(func() (float64, error) { return m.Metric(f.ctx(), "etcd_server_has_leader") }).Should(gomega.BeZero())
		}

		upgrade(members[0])
		expectApart(members[0])
		f.load.SetEndpoints(members[0].ClientURL(), members[1].ClientURL())
		upgrade(members[1])
		must(members[0].AwaitReady(f.ctx()))
		expectApart(members[2])
		f.versions.expectClusterAt(v36)
		f.members.replace(v37, members[2])
		f.versions.awaitSettled(v37)
		f.check.finish()
	})

	s.spec("makes a newer joiner wait and an older one exit under --version-skew=none", nil, func(f *fixture) {
		c := f.setup.start(v35, withSize(1), strict)
		founder := c.Members()[0]
		succeeds(f.ctl.run("hold"))
		f.members.replace(v36, founder)

		joiner := got(c.Add(f.ctx(), f.settings(v35), cluster.Voter))
		refuses(got(joiner.StartRefused(f.ctx())), "too old", "--version-skew=none", "rungctl rollout --to 3.5")
		joiner.Binary = f.binary(v37)
		must(joiner.Start())
		awaitRetries(f, joiner, "too new")

		f.members.replace(v37, founder)
		must(joiner.AwaitReady(f.ctx()))
		f.admin.awaitVoters(2)
		f.check.finish()
	})
}
