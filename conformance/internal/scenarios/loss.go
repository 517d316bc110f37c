package scenarios

import (
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/internal/load"
)

func (s *suite) lossSpecs() {
	s.spec("has every write of the survivor's log, when the majority is lost under load", nil, func(f *fixture) {
		k := &killedCluster{f: f, build: s.Binaries}
		k.start(s.newest())
		f.load.start(load.Config{ValueSize: smallValues.ValueSize, Watchers: load.None, Leases: load.None})
		runner := &faults.Runner{Cluster: f.cluster, Load: f.load.Load}
		loss := faults.Loss{Survivor: faults.Leader, Kind: faults.KillAll}
		survival := got(runner.LoseMajority(f.ctx(), loss))
		k.kill(survival.Member)
		must(runner.ForceNewCluster(f.ctx(), loss, survival.Member))
		gomega.Expect(got(survival.Check(f.ctx()))).To(gomega.BeNumerically(">", 0), "the check had no write to look for")
	})
}
