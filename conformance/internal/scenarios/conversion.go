package scenarios

import (
	"fmt"

	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

func (s *suite) conversionSpecs() {
	if s.Backend == "" || s.OtherBackend == "" {
		return
	}

	for _, release := range []cluster.Release{s.oldest(), s.newest()} {
		text := fmt.Sprintf("rolls a cluster on %s to the other backend and back, with no failed request and no alarm", release)
		s.spec(text, tags("mixed-backends", when(release == s.newest(), Quick)), func(f *fixture) {
			f.setup.startLoaded(release, withEagerCheckpoints(), withFlags(compactionCheck...), withFlags("--corrupt-check-time=100ms"))
			for _, backend := range []string{s.OtherBackend, s.Backend} {
				for _, m := range f.leaderLast() {
					must(m.Stop(f.ctx()))
					f.offline.convert(m, backend)
					f.members.restart(m)
					useStoredForms(f)
				}
				gomega.Expect(f.admin.awaitIdle(release).Members).To(gomega.HaveEach(gomega.HaveField("Backend", gomega.BeEquivalentTo(backend))))
			}
			f.check.finishPlanned()
			gomega.Expect(alarms(f)).To(gomega.BeEmpty())
		})
	}

	s.spec("leaves a whole member on one backend or the other when it is killed", tags("mixed-backends"), func(f *fixture) {
		m := f.setup.start(s.newest(), withEagerCheckpoints()).Members()[0]
		useStoredForms(f)
		f.kv.fill(severalBatches)
		before := f.check.state()
		other := "--backend=" + s.OtherBackend
		refuses(f.offline.run(m, "migrate", other), "in use")

		m.Kill()
		m.Backend = s.OtherBackend
		f.members.expectRefusedOn(m, m.Binary, "rung migrate", "--backend "+s.OtherBackend)
		unchanged(m, func() { succeeds(f.offline.run(m, "migrate", other, "--dry-run")) })

		for _, kill := range []struct {
			step   cluster.Step
			leaves string
		}{{cluster.ConvertBatch, s.Backend}, {cluster.ConvertSwitched, s.OtherBackend}} {
			f.offline.killMigrate(m, kill.step, other)
			m.Backend = kill.leaves
			f.members.restart(m)
			f.check.expectState(before)
			must(m.Stop(f.ctx()))
		}

		f.offline.killMigrate(m, cluster.ConvertBatch, "--backend="+s.Backend)
		f.offline.killMigrate(m, cluster.ConvertSwitched, "--backend="+s.Backend)
		f.offline.convert(m, s.Backend)
		f.members.restart(m)
		f.members.moveLeader(m)
		f.check.expectState(before)
		awaitStoredForms(f, s.newest())
	})
}
