package scenarios

import (
	"math/rand/v2"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/cluster"
	"github.com/rungkv/rung/conformance/internal/disk"
	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/conformance/load"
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

func (p dataPart) holds(path string) bool { return strings.HasPrefix(path, p.prefix) }

// light keeps files small, as each sync on a simulated disk copies its file.
var light = load.Config{ValueSize: 160}

func (s *suite) diskSpecs() {
	s.powerSpecs()
	s.fullDiskSpecs()
	s.flipSpecs()
}

// startOnDisks is start for members on simulated disks.
func (w *world) startOnDisks(release cluster.Release, calls disk.Calls, options ...option) *faults.Disks {
	ginkgo.GinkgoHelper()
	if !disk.Supported() {
		ginkgo.Skip("simulated disks need Linux with seccomp")
	}
	c, disks := w.create(release, options...), &faults.Disks{Calls: calls}
	ginkgo.DeferCleanup(disks.Close)
	must(disks.Attach(c.Members()...))
	must(c.Start(w.step()))
	w.awaitSettled(release)
	return disks
}

func (s *suite) powerSpecs() {
	// blackouts goes on until enough of them have really lost something.
	blackouts := func(w *world, disks *faults.Disks, count int, tear *rand.Rand) {
		for count > 0 {
			ginkgo.By("cutting every member's power")
			if got(disks.CutPower(w.step(), tear, w.cluster.Members()...)) > 0 {
				count--
			}
			must(w.cluster.Start(w.step()))
			must(w.load.AwaitWrites(w.step(), 40))
		}
		w.finish()
	}

	s.spec("loses no acknowledged write when all members lose what they had not synced", tags(Disks, Quick), func(w *world) {
		disks := w.startOnDisks(s.newest(), disk.Syncs, withShortLog())
		w.startLoad(light)
		blackouts(w, disks, 2, nil)
	})

	s.spec("recovers alone from a torn log tail", tags(Disks), func(w *world) {
		disks := w.startOnDisks(s.newest(), disk.Syncs, withSize(1))
		w.startLoad(load.Config{ValueSize: 4 << 10}) // a write spans many sectors
		blackouts(w, disks, 5, rand.New(rand.NewPCG(w.seed, 0)))
	})

	if len(s.releases) < 2 {
		return
	}
	s.spec("keeps a lowered storage version true through a loss of power", tags(Disks), func(w *world) {
		disks := w.startOnDisks(s.newest(), disk.Syncs)
		w.startLoad(light)
		w.enableDowngrade(s.oldest())
		got(disks.CutPower(w.step(), nil, w.cluster.Members()...))
		for _, m := range w.cluster.Members() {
			m.Binary = w.binary(s.oldest())
		}
		must(w.cluster.Start(w.step()))
		w.traffic()
		w.finish()
	})
}

func (s *suite) fullDiskSpecs() {
	fill := func(w *world, accept func(m *cluster.Member) func(path string) bool) {
		disks := w.startOnDisks(s.newest(), disk.SyncsAndWrites, withShortLog())
		w.startLoad(light)
		m := w.leader()
		m.AllowExit()
		disks.Of(m).Fill(accept(m))
		must(faults.CheckFullDiskExit(got(m.AwaitExit(w.step()))))
		w.traffic()

		ginkgo.By("starting it while the disk is still full")
		disks.Of(m).Fill(func(string) bool { return true })
		must(faults.CheckFullDiskExit(got(m.StartRefused(w.step()))))

		disks.Of(m).Free()
		w.restart(m)
		w.finish()
	}
	for _, part := range []dataPart{logFiles, backendFiles} {
		s.spec("stops when there is no space for "+part.name+", and recovers", tags(Disks), func(w *world) {
			fill(w, func(*cluster.Member) func(string) bool { return part.holds })
		})
	}
	s.spec("stops when the backend's old files cannot grow, and recovers", tags(Disks), func(w *world) {
		fill(w, func(m *cluster.Member) func(string) bool {
			var old map[string]string
			// The member may delete a file while it is being read.
			w.eventually(func() (err error) { old, err = m.Fingerprint(); return err }).Should(gomega.Succeed())
			return func(path string) bool { return backendFiles.holds(path) && old[path] != "" }
		})
	})

	if len(s.releases) < 2 {
		return
	}
	s.spec("keeps its storage version while there is no space for the stamp", tags(Disks), func(w *world) {
		disks := w.startOnDisks(s.newest(), disk.SyncsAndWrites)
		w.startLoad(light)
		m := w.leader()
		disks.Of(m).Fill(stampFiles.holds)
		got(w.client().Downgrade(w.step(), clientv3.DowngradeEnable, string(s.oldest())))
		w.eventually(m.Log).Should(haveLineWith("warn", "no space left on device"))
		gomega.Expect(got(m.Versions(w.step())).Storage).To(gomega.Equal(s.newest()))

		disks.Of(m).Free()
		must(w.cluster.AwaitVersions(w.step(), cluster.Versions{Storage: s.oldest()}))
		w.roll(s.oldest())
		w.finish()
	})
}
