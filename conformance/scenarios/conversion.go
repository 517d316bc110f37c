package scenarios

import (
	"fmt"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/cluster"
)

func (s *suite) conversionSpecs() {
	if s.Backend == "" || s.OtherBackend == "" {
		return
	}

	for _, release := range []cluster.Release{s.oldest(), s.newest()} {
		text := fmt.Sprintf("rolls a cluster on %s to the other backend and back, with no failed request and no alarm", release)
		s.spec(text, tags("mixed-backends", when(release == s.newest(), Quick)), func(w *world) {
			w.startLoaded(release, withEagerCheckpoints(), withFlags(compactionCheck...), withFlags("--corrupt-check-time=100ms"))
			for _, backend := range []string{s.OtherBackend, s.Backend} {
				for _, m := range w.leaderLast() {
					must(m.Stop(w.step()))
					w.convert(m, backend)
					w.restart(m)
					w.useStoredForms()
				}
				gomega.Expect(w.awaitRest(release).Members).To(gomega.HaveEach(gomega.HaveField("Backend", gomega.BeEquivalentTo(backend))))
			}
			w.finishPlanned()
			gomega.Expect(w.alarms()).To(gomega.BeEmpty())
		})
	}

	s.spec("leaves a whole member on one backend or the other when it is killed", tags("mixed-backends"), func(w *world) {
		m := w.start(s.newest(), withEagerCheckpoints()).Members()[0]
		w.useStoredForms()
		w.fill(severalBatches)
		before := w.state()
		other := "--backend=" + s.OtherBackend
		refuses(w.offline(m, "migrate", other), "in use")

		m.Kill()
		m.Backend = s.OtherBackend
		w.expectRefusedOn(m, m.Binary, "rung migrate", "--backend "+s.OtherBackend)
		unchanged(m, func() { succeeds(w.offline(m, "migrate", other, "--dry-run")) })

		for _, kill := range []struct {
			step   cluster.Step
			leaves string
		}{{cluster.ConvertBatch, s.Backend}, {cluster.ConvertSwitched, s.OtherBackend}} {
			w.killOffline(m, kill.step, other)
			m.Backend = kill.leaves
			w.restart(m)
			w.expectState(before)
			must(m.Stop(w.step()))
		}

		w.killOffline(m, cluster.ConvertBatch, "--backend="+s.Backend)
		w.killOffline(m, cluster.ConvertSwitched, "--backend="+s.Backend)
		w.convert(m, s.Backend)
		w.restart(m)
		w.moveLeader(m)
		w.expectState(before)
		w.awaitStoredForms(s.newest())
	})
}

// convert moves a stopped member to a backend, with its own binary.
func (w *world) convert(m *cluster.Member, backend string) {
	ginkgo.GinkgoHelper()
	ginkgo.By(fmt.Sprintf("converting %s to %s", m, backend))
	succeeds(got(m.Offline(w.step(), m.Binary, "migrate", "--data-dir", m.DataDir(), "--backend", backend)))
	m.Backend = backend
}
