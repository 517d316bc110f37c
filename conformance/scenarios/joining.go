package scenarios

import (
	"regexp"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/cluster"
)

func (s *suite) joinSpecs() {
	s.spec("sends away a binary that is too old, and admits it after the command that it names", tags(Quick), func(w *world) {
		c := w.start(v37)
		w.fill(10)
		joiner := got(c.Add(w.step(), w.settings(v35), cluster.Voter))
		refuses(got(joiner.StartRefused(w.step())), "too old", "3.7", "`rungctl downgrade 3.5`")

		succeeds(w.ctl("downgrade", "3.5"))
		w.restart(joiner)
		w.awaitVoters(4)
		w.awaitRest(v35)
		w.finish()
	})

	s.spec("sends away a member that has lost its data, and admits it under a new ID", tags(Quick), func(w *world) {
		c := w.start(s.newest())
		w.fill(10)
		lost := w.leaderLast()[0]
		must(lost.Stop(w.step()))
		must(lost.Wipe())
		for _, state := range []string{"new", "existing"} {
			lost.Flags = []string{"--initial-cluster-state=" + state}
			refuses(got(lost.StartRefused(w.step())), "already started", "member remove", "member add")
		}
		must(c.Remove(w.step(), lost))
		got(c.Join(w.step(), w.settings(s.newest()), cluster.Voter))
		w.awaitVoters(3)
		w.finish()
	})

	s.consensusSpecs()
	s.skewSpecs()
	if narrow, err := s.Binaries.Named("narrow"); err == nil {
		s.narrowSpecs(narrow)
	}
}

func (s *suite) consensusSpecs() {
	s.spec("sends away a joiner, and a directory, with another consensus module", nil, func(w *world) {
		c := w.start(s.newest())
		own, other := w.consensusModules()
		joiner := got(c.Add(w.step(), w.settings(s.newest()), cluster.Voter))
		joiner.Consensus = other
		refuses(got(joiner.StartRefused(w.step())), own, other, "backup and restore")

		// Without the flag it takes the cluster's.
		joiner.Consensus = ""
		w.restart(joiner)
		must(joiner.Stop(w.step()))
		joiner.Consensus = other
		w.expectRefusedOn(joiner, joiner.Binary, own, other, "snapshot restore")
		joiner.Consensus = own
		w.restart(joiner)
		w.finish()
	})

	s.spec("keeps apart founders with different consensus modules", nil, func(w *world) {
		w.start(s.newest(), withSize(1))
		own, other := w.consensusModules()
		members := w.create(s.newest()).Members()
		members[2].Consensus = other
		for _, m := range members {
			must(m.Start())
		}
		w.eventually(members[2].Log).Should(haveLineWith(own, other, "backup and restore"))
		must(members[0].AwaitReady(w.step()))
		gomega.Expect(members[2].Metric(w.step(), "etcd_server_has_leader")).To(gomega.BeZero())
	})
}

// consensusModules returns the running cluster's module, and another of those
// that the server lists when it is asked for one that it lacks.
func (w *world) consensusModules() (own, other string) {
	ginkgo.GinkgoHelper()
	m := w.cluster.Running()[0]
	own = string(got(w.admin(m).Status(w.step())).Members[0].Consensus)
	exit := got(m.Offline(w.step(), m.Binary, append(m.Args(), "--check-config", "--consensus=absent")...))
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
func (w *world) awaitRetries(joiner *cluster.Member, reason string) {
	ginkgo.GinkgoHelper()
	// One round asks each of the other members.
	w.eventually(func() int { return strings.Count(joiner.Log(), reason) }).
		Should(gomega.BeNumerically(">=", len(w.cluster.Members())), joiner.Log)
	gomega.Expect(joiner.Running()).To(gomega.BeTrue())
}

// narrowSpecs use a 3.7 binary whose window begins at 3.6.
func (s *suite) narrowSpecs(narrow cluster.Binary) {
	s.spec("keeps a binary that is too new asking, until the cluster has risen to meet it", tags(Quick), func(w *world) {
		c := w.startLoaded(v35)
		founders := w.leaderLast()
		joiner := got(c.Add(w.step(), w.settings(v37), cluster.Voter))
		joiner.Binary = narrow
		must(joiner.Start())
		w.awaitRetries(joiner, "too new")
		gomega.Expect(succeeds(w.ctl("status"))).To(haveLineWith("Next:", "cannot join below 3.6"))

		w.replace(v36, founders...)
		must(joiner.AwaitReady(w.step()))
		w.awaitVoters(4)
		w.awaitRest(v36)
		w.finishPlanned()
	})

	s.spec("keeps a binary off data below its window, and the cluster from going below it", nil, func(w *world) {
		m := w.startLoaded(v35).Members()[0]
		must(m.Stop(w.step()))
		w.expectRefusedOn(m, narrow, "3.5", "serves nothing below 3.6", "upgrade")
		w.restart(m)

		w.roll(v36)
		must(m.Replace(w.step(), narrow))
		refuses(w.ctl("downgrade", "3.5"), "3.5", "3.6")
		w.awaitRest(v36)
		w.replace(v36, m)
		w.downgrade(v35)
		w.finishPlanned()
	})
}

func (s *suite) skewSpecs() {
	strict := withFlags("--version-skew=none")

	s.spec("forms no mixed cluster under --version-skew=none, and rolls once a majority matches", nil, func(w *world) {
		w.startLoaded(v36, strict)
		members := w.leaderLast()
		upgrade := func(m *cluster.Member) {
			must(m.Stop(w.step()))
			m.Binary = w.binary(v37)
			must(m.Start())
		}
		expectApart := func(m *cluster.Member) {
			w.eventually(m.Log).Should(haveLineWith("3.6", "3.7", "--version-skew=none forbids"))
			w.traffic()
			w.eventually(func() (float64, error) { return m.Metric(w.step(), "etcd_server_has_leader") }).Should(gomega.BeZero())
		}

		upgrade(members[0])
		expectApart(members[0])
		w.load.SetEndpoints(members[0].ClientURL(), members[1].ClientURL())
		upgrade(members[1])
		must(members[0].AwaitReady(w.step()))
		expectApart(members[2])
		w.expectClusterAt(v36)
		w.replace(v37, members[2])
		w.awaitSettled(v37)
		w.finish()
	})

	s.spec("makes a newer joiner wait and an older one exit under --version-skew=none", nil, func(w *world) {
		c := w.start(v35, withSize(1), strict)
		founder := c.Members()[0]
		succeeds(w.ctl("hold"))
		w.replace(v36, founder)

		joiner := got(c.Add(w.step(), w.settings(v35), cluster.Voter))
		refuses(got(joiner.StartRefused(w.step())), "too old", "--version-skew=none", "rungctl rollout --to 3.5")
		joiner.Binary = w.binary(v37)
		must(joiner.Start())
		w.awaitRetries(joiner, "too new")

		w.replace(v37, founder)
		must(joiner.AwaitReady(w.step()))
		w.awaitVoters(2)
		w.finish()
	})
}
