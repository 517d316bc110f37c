package scenarios

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
	"github.com/rungkv/rung/modules/server/admin"
)

// What a replacement in place keeps in a data directory.
const (
	barFile      = "proxy"
	etcdSetAside = "etcd-member"
)

// swapSteps swaps the members of the spec's cluster between etcd and Rung.
type swapSteps struct {
	*scope
	load       *workload
	etcd, rung cluster.Settings
	// stops are the times of the load in which an etcd was being stopped, plain or under Rung.
	stops []load.Span
}

// stopping runs steps that stop or kill an etcd which decides. Only they may fail a request.
func (s *swapSteps) stopping(steps func()) {
	ginkgo.GinkgoHelper()
	if !s.load.running() {
		steps()
		return
	}
	from := s.load.Elapsed()
	steps()
	s.stops = append(s.stops, load.Span{From: from, To: s.load.Elapsed()})
}

func (s *swapSteps) toRung(members ...*cluster.Member) {
	ginkgo.GinkgoHelper()
	s.swap("Rung", s.rung, members)
}

func (s *swapSteps) toEtcd(members ...*cluster.Member) {
	ginkgo.GinkgoHelper()
	s.swap("etcd", s.etcd, members)
}

func (s *swapSteps) swap(name string, server cluster.Settings, members []*cluster.Member) {
	ginkgo.GinkgoHelper()
	for _, m := range members {
		ginkgo.By(fmt.Sprintf("swapping %s to %s", m, name))
		if s.load.running() {
			s.load.SetPlainEtcd(true)
		}
		child := m.Child()
		s.stopping(func() { must(m.Stop(s.ctx())) })
		gomega.Expect(cluster.Exists(child)).To(gomega.BeFalse(), "the etcd of %s has outlived its Rung", m)
		must(m.Swap(s.ctx(), server))
		s.load.awaitTraffic()
	}
}

// allToRung swaps the members that run etcd, and waits until they have a verified copy.
func (s *swapSteps) allToRung() {
	ginkgo.GinkgoHelper()
	s.toRung(slices.DeleteFunc(s.leaderLast(), s.runsRung)...)
	s.awaitCopy()
}

func (s *swapSteps) runsEtcd(m *cluster.Member) bool { return m.Binary == s.etcd.Binary }

func (s *swapSteps) runsRung(m *cluster.Member) bool { return !s.runsEtcd(m) }

func (s *swapSteps) awaitCopy() {
	ginkgo.GinkgoHelper()
	must(s.cluster.AwaitCopy(s.ctx()))
	if s.load.running() {
		s.load.SetPlainEtcd(false)
	}
	s.load.awaitTraffic()
}

// await waits until the move, as one member reports it, matches all the matchers.
func (s *swapSteps) await(on *cluster.Member, matchers ...gomega.OmegaMatcher) (move *admin.MoveStatus) {
	ginkgo.GinkgoHelper()
	want := gomega.And(append([]gomega.OmegaMatcher{gomega.Not(gomega.BeNil())}, matchers...)...)
	must(s.cluster.Await(s.ctx(), "the status of "+on.Name, func(ctx context.Context) error {
		status, err := on.RungStatus(ctx)
		if err != nil {
			return err
		}
		if move = status.Move; !got(want.Match(move)) {
			return fmt.Errorf("%+v: %s", move, want.FailureMessage(move))
		}
		return nil
	}))
	return move
}

func inPhase(phase admin.MovePhase) gomega.OmegaMatcher { return gomega.HaveField("Phase", phase) }

func noProblems() gomega.OmegaMatcher { return gomega.HaveField("Problems", gomega.BeEmpty()) }

// nodesAsTheyRun matches a status that says what each member runs now, and whether it can go back to etcd.
func (s *swapSteps) nodesAsTheyRun(canSwapBack bool) gomega.OmegaMatcher {
	var nodes []any
	for _, m := range s.cluster.Members() {
		node := []gomega.OmegaMatcher{gomega.HaveField("Name", m.Name)}
		switch {
		case !m.Running():
			node = append(node, gomega.HaveField("Runs", admin.RunsNothing))
		case s.runsRung(m):
			node = append(node, gomega.HaveField("Runs", admin.RunsRung), gomega.HaveField("CanSwapBack", canSwapBack), gomega.HaveField("Problem", ""))
		default:
			node = append(node, gomega.HaveField("Runs", admin.RunsEtcd))
		}
		nodes = append(nodes, gomega.And(node...))
	}
	return gomega.HaveField("Nodes", gomega.ConsistOf(nodes...))
}

// awaitLevel waits until the side that does not decide has every revision.
func (s *swapSteps) awaitLevel() {
	ginkgo.GinkgoHelper()
	revision := gomega.BeNumerically(">=", got(s.client().Get(s.ctx(), "revision")).Header.Revision)
	s.await(s.cluster.Running()[0], gomega.HaveField("Revision", revision), gomega.HaveField("SourceRevision", revision), gomega.HaveField("Lag", int64(0)), noProblems())
}

// expectBarred starts plain etcd on a stopped member, which must exit. The member keeps its own server.
func (s *swapSteps) expectBarred(m *cluster.Member) {
	ginkgo.GinkgoHelper()
	ginkgo.By("starting plain etcd on " + m.Name + ", which must exit")
	defer m.Install(m.Settings)
	m.Install(s.etcd)
	exit := got(m.StartRefused(s.ctx()))
	gomega.Expect(exit).To(exitWith(1, barFile), "%s", exit)
	gomega.Expect(os.ReadFile(filepath.Join(m.DataDir(), barFile))).To(gomega.ContainSubstring("rungctl move back"))
}

// awaitEtcdGone waits until the members run no etcd, and have set its files aside.
func (s *swapSteps) awaitEtcdGone(members ...*cluster.Member) {
	ginkgo.GinkgoHelper()
	for _, m := range members {
		s.eventually(func() string { return filepath.Join(m.DataDir(), etcdSetAside, "snap", "db") }).Should(gomega.BeARegularFile())
		gomega.Expect(m.Child()).To(gomega.BeZero(), "%s still runs etcd", m)
	}
}

// rungWithoutEtcd returns a Rung that is installed where it finds no etcd.
func (s *swapSteps) rungWithoutEtcd() cluster.Settings {
	ginkgo.GinkgoHelper()
	dir := filepath.Join(got(os.MkdirTemp(s.dir, "alone")), "usr", "bin")
	must(os.MkdirAll(dir, 0o700))
	alone := s.rung
	alone.Binary = cluster.Binary(filepath.Join(dir, "rung"))
	// A file that this process has written could still be open in one that it is forking.
	succeeds(got(s.cluster.RunTool(s.ctx(), cluster.Command{Path: "cp", Args: []string{string(s.rung.Binary), dir}})))
	return alone
}

// expectNoOtherFailure checks the history of a load that has been stopped.
func (s *swapSteps) expectNoOtherFailure() {
	ginkgo.GinkgoHelper()
	ginkgo.GinkgoWriter.Println("an etcd was being stopped at", s.stops)
	must(check.NoFailuresOutside(s.load.history, s.stops))
	s.stops = nil
}
