package scenarios

import (
	"fmt"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

// memberSteps stops, starts and replaces members. Under a load, each step lets
// some writes through before the next.
type memberSteps struct {
	*scope
	load *workload
}

func (s *memberSteps) moveLeader(to *cluster.Member) {
	ginkgo.GinkgoHelper()
	ginkgo.By("making " + to.Name + " the leader")
	must(s.cluster.MoveLeader(s.ctx(), to))
	s.load.awaitTraffic()
}

// restart starts each member in turn, after a SIGTERM if it is running.
func (s *memberSteps) restart(members ...*cluster.Member) {
	ginkgo.GinkgoHelper()
	for _, m := range members {
		ginkgo.By("restarting " + m.Name)
		must(m.Restart(s.ctx()))
		s.load.awaitTraffic()
	}
}

// replace restarts each member in turn on a release.
func (s *memberSteps) replace(release cluster.Release, members ...*cluster.Member) {
	ginkgo.GinkgoHelper()
	for _, m := range members {
		ginkgo.By(fmt.Sprintf("replacing %s with %s", m, release))
		must(m.Replace(s.ctx(), s.binary(release)))
		s.load.awaitTraffic()
	}
}

// crashLeader kills the leader and starts it again.
func (s *memberSteps) crashLeader() {
	ginkgo.GinkgoHelper()
	leader := s.leader()
	ginkgo.By("killing " + leader.Name)
	leader.Kill()
	s.restart(leader)
}

// catchUpBySnapshot keeps a member away until the others have cut the log that
// it needs, and starts it again. The cluster needs withShortLog and a load.
func (s *memberSteps) catchUpBySnapshot(m *cluster.Member) {
	ginkgo.GinkgoHelper()
	ginkgo.By("keeping " + m.Name + " away until it needs a snapshot")
	must(m.Stop(s.ctx()))
	must(s.load.AwaitWrites(s.ctx(), 150))
	logged := len(m.Log())
	s.restart(m)
	s.eventually(func() string { return m.Log()[logged:] }).Should(gomega.MatchRegexp(`(installed|applied) (a )?snapshot`))
}

// expectRefusedOn starts a stopped member on a binary that must exit with the
// words and change nothing. The member keeps its own binary.
func (s *memberSteps) expectRefusedOn(m *cluster.Member, binary cluster.Binary, words ...string) {
	ginkgo.GinkgoHelper()
	own := m.Binary
	m.Binary = binary
	unchanged(m, func() { refuses(got(m.StartRefused(s.ctx())), words...) })
	m.Binary = own
}

// awaitFailpoint waits for a member to die at the step with which it was armed.
func (s *memberSteps) awaitFailpoint(m *cluster.Member) {
	ginkgo.GinkgoHelper()
	exit := got(m.AwaitExit(s.ctx()))
	gomega.Expect(m.Tripped()).To(gomega.BeTrue(), "%s", exit)
}
