package scenarios

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// writersOnly is a load for a cluster that is about to lose writes, which would
// leave its watches and leases with nothing to be checked against.
var writersOnly = load.Config{ValueSize: smallValues.ValueSize, Watchers: load.None, Leases: load.None}

// loseMajority ends every member but one under a load of its own, and forces a
// new cluster on the survivor. before, unless it is nil, runs while that is stopped.
func loseMajority(f *fixture, runner *faults.Runner, loss faults.Loss, before func(*cluster.Member)) *cluster.Member {
	ginkgo.GinkgoHelper()
	ginkgo.By(loss.String())
	// An earlier build has no --force-new-cluster.
	release := got(f.cluster.Members()[0].Versions(f.ctx())).Binary
	f.load.start(writersOnly)
	runner.Load = f.load.Load
	survival := got(runner.LoseMajority(f.ctx(), loss))
	f.load.Load = nil
	if before != nil {
		before(survival.Member)
	}
	survival.Member.Binary = f.binary(release)
	must(runner.ForceNewCluster(f.ctx(), loss, survival.Member))
	gomega.Expect(got(survival.Check(f.ctx()))).To(gomega.BeNumerically(">", 0), "the check had no write to look for")
	return survival.Member
}

// recoverFromLoss is the end of a plan: the cluster is lost, and grows again to three.
func recoverFromLoss(f *fixture, runner *faults.Runner, loss faults.Loss) {
	ginkgo.GinkgoHelper()
	f.check.finish()
	f.load.Close()
	settings := loseMajority(f, runner, loss, nil).Settings
	settings.Name, settings.Prepare = "", nil
	for range 2 {
		got(f.cluster.Join(f.ctx(), settings, cluster.Voter))
	}
	f.admin.awaitVoters(3)
	f.load.start(smallValues)
}

func (s *suite) lossSpecs() {
	s.spec("has every write of the survivor's log, when the majority is lost under load", nil, func(f *fixture) {
		k := &killedCluster{f: f, build: s.Binaries}
		k.start(s.newest())
		loss := faults.Loss{Survivor: faults.Leader, Kind: faults.KillAll}
		loseMajority(f, &faults.Runner{Cluster: f.cluster}, loss, func(survivor *cluster.Member) { k.kill(survivor) })
	})
}
