package scenarios

import (
	"math/rand/v2"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/internal/disk"
	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// Disks labels the specs in which a disk fails.
const Disks = "disks"

// dataPart is a part of a data directory, by the start of its files' paths.
type dataPart struct{ name, prefix string }

var (
	stampFiles   = dataPart{"the stamp", "stamp"}
	logFiles     = dataPart{"the log", "log/"}
	backendFiles = dataPart{"the backend", "state-"}
)

func (p dataPart) holds(path string) bool {
	return strings.HasPrefix(strings.TrimPrefix(path, "member/"), p.prefix)
}

// smallValues keeps files small, as each sync on a simulated disk copies its file.
var smallValues = load.Config{ValueSize: 160}

func (s *suite) diskSpecs() {
	s.powerSpecs()
	s.fullDiskSpecs()
	s.flipSpecs()
}

func (s *suite) powerSpecs() {
	// cutPowerRepeatedly goes on until count power cuts have dropped unsynced data.
	cutPowerRepeatedly := func(f *fixture, disks *faults.Disks, count int, tear *rand.Rand) {
		for count > 0 {
			ginkgo.By("cutting every member's power")
			if got(disks.CutPower(f.ctx(), tear, f.cluster.Members()...)) > 0 {
				count--
			}
			must(f.cluster.Start(f.ctx()))
			must(f.load.AwaitWrites(f.ctx(), 40))
		}
		f.check.finish()
	}

	s.spec("loses no acknowledged write when all members lose what they had not synced", tags(Disks, Quick), func(f *fixture) {
		disks := f.setup.startOnDisks(s.newest(), disk.Syncs, withShortLog())
		f.load.start(smallValues)
		cutPowerRepeatedly(f, disks, 2, nil)
	})

	s.spec("recovers alone from a torn log tail", tags(Disks), func(f *fixture) {
		disks := f.setup.startOnDisks(s.newest(), disk.Syncs, withSize(1))
		f.load.start(load.Config{ValueSize: 4 << 10}) // a write spans many sectors
		cutPowerRepeatedly(f, disks, 5, rand.New(rand.NewPCG(f.seed, 0)))
	})

	if len(s.releases) < 2 {
		return
	}
	s.spec("keeps a lowered storage version true through a loss of power", tags(Disks), func(f *fixture) {
		disks := f.setup.startOnDisks(s.newest(), disk.Syncs)
		f.load.start(smallValues)
		f.versions.enableDowngrade(s.oldest())
		got(disks.CutPower(f.ctx(), nil, f.cluster.Members()...))
		for _, m := range f.cluster.Members() {
			m.Binary = f.binary(s.oldest())
		}
		must(f.cluster.Start(f.ctx()))
		f.load.awaitTraffic()
		f.check.finish()
	})
}

func (s *suite) fullDiskSpecs() {
	fill := func(f *fixture, accept func(m *cluster.Member) func(path string) bool) {
		disks := f.setup.startOnDisks(s.newest(), disk.SyncsAndWrites, withShortLog())
		f.load.start(smallValues)
		m := f.leader()
		m.AllowExit()
		disks.Of(m).Fill(accept(m))
		must(faults.CheckFullDiskExit(got(m.AwaitExit(f.ctx()))))
		f.load.awaitTraffic()

		ginkgo.By("starting it while the disk is still full")
		disks.Of(m).Fill(func(string) bool { return true })
		must(faults.CheckFullDiskExit(got(m.StartRefused(f.ctx()))))

		disks.Of(m).Free()
		f.members.restart(m)
		f.check.finish()
	}
	for _, part := range []dataPart{logFiles, backendFiles} {
		s.spec("stops when there is no space for "+part.name+", and recovers", tags(Disks), func(f *fixture) {
			fill(f, func(*cluster.Member) func(string) bool { return part.holds })
		})
	}
	s.spec("stops when the backend's old files cannot grow, and recovers", tags(Disks), func(f *fixture) {
		fill(f, func(m *cluster.Member) func(string) bool {
			var old map[string]string
			// The member may delete a file while it is being read.
			f.eventually(func() (err error) { old, err = m.Fingerprint(); return err }).Should(gomega.Succeed())
			return func(path string) bool { return backendFiles.holds(path) && old[path] != "" }
		})
	})

	if len(s.releases) < 2 {
		return
	}
	s.spec("keeps its storage version while there is no space for the stamp", tags(Disks), func(f *fixture) {
		disks := f.setup.startOnDisks(s.newest(), disk.SyncsAndWrites)
		f.load.start(smallValues)
		m := f.leader()
		disks.Of(m).Fill(stampFiles.holds)
		got(f.client().Downgrade(f.ctx(), clientv3.DowngradeEnable, string(s.oldest())))
		f.eventually(m.Log).Should(haveLineWith("warn", "no space left on device"))
		gomega.Expect(got(m.Versions(f.ctx())).Storage).To(gomega.Equal(s.newest()))

		disks.Of(m).Free()
		must(f.cluster.AwaitVersions(f.ctx(), cluster.Versions{Storage: s.oldest()}))
		f.versions.roll(s.oldest())
		f.check.finish()
	})
}
