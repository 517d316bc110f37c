package scenarios

import (
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

func (s *suite) restartSpecs(p pair) {
	s.spec("restarts every member on its release, with new flags", tags(Quick), func(f *fixture) {
		members := f.setup.startLoaded(p.newer).Members()
		for _, m := range members {
			m.Flags = []string{"--quota-backend-bytes=123456789"}
		}
		gomega.Expect(startRolloutWith(f, "--restart", "--soak=0s").complete(0)).To(gomega.ConsistOf(members))
		for _, m := range members {
			gomega.Expect(m.Metric(f.ctx(), "etcd_server_quota_backend_bytes")).To(gomega.BeEquivalentTo(123456789))
		}
		f.versions.expectAllAt(cluster.Settled(p.newer))
		f.check.finishPlanned()
	})

	s.spec("restarts a held, mixed cluster, and leaves it so", tags(p.up()), func(f *fixture) {
		members := f.setup.startLoaded(p.older).Members()
		succeeds(f.ctl.run("hold"))
		f.members.replace(p.newer, members[1:]...)

		gomega.Expect(startRolloutWith(f, "--restart").complete(0)).To(gomega.ConsistOf(members))
		for i, release := range []cluster.Release{p.older, p.newer, p.newer} {
			gomega.Expect(members[i].Versions(f.ctx())).To(gomega.HaveField("Binary", release))
		}
		gomega.Expect(f.admin.awaitIdle(p.older).Held).To(gomega.BeTrue())
		f.check.finishPlanned()
	})

	s.spec("ends a restart at the first member that fails, and begins the next with it", nil, func(f *fixture) {
		members := f.setup.startLoaded(p.newer).Members()
		failing := startRolloutWith(f, "--restart")
		call := failing.expectCall()
		must(call.member.Stop(f.ctx()))
		call.exit(1)
		gomega.Expect(failing.complete(1)).To(gomega.BeEmpty())

		restarted := startRolloutWith(f, "--restart").complete(0)
		gomega.Expect(restarted).To(gomega.ConsistOf(members))
		gomega.Expect(restarted[0]).To(gomega.BeIdenticalTo(call.member))
		f.check.finishPlanned()
	})

	s.spec("notices a command that restarts nothing", nil, func(f *fixture) {
		f.setup.start(p.newer)
		r := startRolloutWith(f, "--restart", "--member-timeout=5s")
		call := r.expectCall()
		call.exit(0)
		gomega.Expect(r.complete(1)).To(gomega.BeEmpty())
		gomega.Expect(r.Output()).To(haveLineWith(call.member.Name, "has not been restarted"))
	})

	s.spec("keeps a lone member's version when a restart installs a newer release by mistake", tags(p.up()), func(f *fixture) {
		f.setup.start(p.older, withSize(1))
		r := startRolloutWith(f, "--restart", "--member-timeout=5s")
		call := r.expectCall()
		call.to = p.newer
		r.replaceMember(call)
		r.complete(1)
		f.versions.expectAllAt(cluster.Versions{Binary: p.newer, Cluster: p.older, Storage: p.older})
	})
}
