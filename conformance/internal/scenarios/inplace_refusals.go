package scenarios

import (
	"errors"
	"os"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/internal/disk"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// inPlaceRefusalSpecs cover a node that lacks what a replacement needs.
func (s *suite) inPlaceRefusalSpecs(origins []origin) {
	for i, from := range origins {
		s.moveSpec(from, "says which etcd it needs where there is none, and changes nothing", nil, func(m *moving) {
			expectSwapRefused(m, m.nodes.rungWithoutEtcd(), "--etcd-binary", string(from.etcd))
		}, withSize(1))
		// The next series is not wrong, since etcd may be in the middle of an upgrade.
		if other := origins[(i+2)%len(origins)]; other != from {
			s.moveSpec(from, "refuses an etcd of another series, and changes nothing", nil, func(m *moving) {
				wrong := m.nodes.rung
				wrong.Etcd = got(s.EtcdBinaries.Release(other.etcd))
				expectSwapRefused(m, wrong, string(other.etcd), string(from.etcd))
			}, withSize(1))
		}
	}
	s.moveSpec(origins[len(origins)-1], "passes calls through while the disk is too small for the copy, and copies once there is room", nil, expectSmallDiskSurvived, withSize(1))
}

func expectSwapRefused(m *moving, rung cluster.Settings, words ...string) {
	m.kv.fill(50)
	must(m.cluster.AwaitVersions(m.ctx(), cluster.Versions{Cluster: m.etcd}))
	before, member := m.check.state(), m.cluster.Members()[0]
	must(member.Stop(m.ctx()))
	member.Install(rung)
	unchanged(member, func() { refuses(got(member.StartRefused(m.ctx())), words...) })

	m.nodes.toEtcd(member)
	m.check.expectState(before)
	rung.Etcd = m.nodes.etcd.Binary
	must(member.Swap(m.ctx(), rung))
	m.nodes.awaitCopy()
	m.check.expectState(before)
}

func expectSmallDiskSurvived(m *moving) {
	const stored, spare, plenty = 40 << 20, 16 << 20, 1 << 30
	member := m.cluster.Members()[0]
	member.Kill()
	must(member.Wipe())
	must(os.Mkdir(member.DataDir(), 0o700))
	small, err := disk.NewSmall(member.DataDir(), plenty)
	if errors.Is(err, os.ErrPermission) || errors.Is(err, errors.ErrUnsupported) {
		ginkgo.Skip("a small disk needs a mount namespace")
	}
	must(err)
	ginkgo.DeferCleanup(small.Close)
	member.Prepare = small.Attach
	m.members.restart(member)
	m.kv.putMany("stored/", stored/(10<<10), incompressible(10<<10))
	m.startLoad(m.source)
	must(small.Leave(spare))

	m.nodes.toRung(member)
	m.nodes.await(member, gomega.HaveField("Nodes", gomega.ConsistOf(gomega.HaveField("Problem", haveLineWith("disk", "free")))))
	gomega.Expect(succeeds(m.ctl.run("status"))).To(haveLineWith("Problem", member.Name, "disk"))
	must(m.load.AwaitWrites(m.ctx(), 500))
	gomega.Expect(m.try(admin.MoveCutover).Code).To(gomega.Equal(1))
	m.nodes.toEtcd(member)
	m.nodes.toRung(member)

	ginkgo.By("making room")
	must(small.Leave(plenty))
	m.nodes.awaitCopy()
	m.step(admin.MoveCutover)
	gomega.Expect(m.kv.count("stored/")).To(gomega.Equal(stored / (10 << 10)))
	m.finishPlanned()
}
