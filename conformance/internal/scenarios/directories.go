package scenarios

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

// serviceUser owns the data in the specs that run a tool as root.
const serviceUser = 65534

// directorySpecs check what a data directory holds for those who come to it
// when its member is gone: the offline commands, and etcd after a rollback.
func (s *suite) directorySpecs() {
	s.spec("holds what an idle member has applied in its backend, not only in its log", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle()
		f.kv.fill(10)
		applied := got(m.Status(f.ctx())).RaftAppliedIndex
		// A copy of a paused member's files is what a kill would leave.
		f.eventually(func() uint64 {
			image := got(os.MkdirTemp(f.dir, "image"))
			m.Pause()
			err := os.CopyFS(image, os.DirFS(m.DataDir()))
			m.Resume()
			exit := got(m.Offline(f.ctx(), m.Binary, "inspect", "--data-dir", image, "-w", "json"))
			if err != nil || exit.Code != 0 {
				return 0 // the member had not yet paused, and changed a file meanwhile
			}
			return decode[inspection](exit.Output).State.Applied
		}).WithPolling(time.Second).Should(gomega.BeNumerically(">=", applied))
	})

	s.ownerSpec()
	s.layoutSpecs()
	s.liveCopySpecs()
	for _, release := range s.EtcdBinaries.Releases() {
		s.rollbackToEtcdSpecs(release)
	}
}

func (s *suite) rollbackToEtcdSpecs(release cluster.Release) {
	expectEtcdExits := func(f *fixture, m *cluster.Member) {
		ginkgo.GinkgoHelper()
		own := m.Settings
		m.Binary, m.Backend, m.Consensus = got(s.EtcdBinaries.Release(release)), "", ""
		unchanged(m, func() {
			exit := got(m.StartRefused(f.ctx()))
			gomega.Expect(exit.Code).NotTo(gomega.BeZero(), "%s", exit)
			gomega.Expect(exit.Output).To(haveLineWith("member", "not a directory"))
		})
		m.Settings = own
		f.members.restart(m)
		gomega.Expect(f.kv.count(filledPrefix)).To(gomega.Equal(10))
	}

	s.spec("makes etcd "+string(release)+" exit, after a run and after a restore", nil, func(f *fixture) {
		m := f.setup.startSingle()
		f.kv.fill(10)
		backup := f.backups.save()
		m.Kill()
		expectEtcdExits(f, m)

		m.Kill()
		wipe(m)
		succeeds(f.backups.tryRestore(m, backup))
		expectEtcdExits(f, m)
	})

	s.spec("takes no default directory beside that of etcd "+string(release)+", nor lets etcd", nil, func(f *fixture) {
		m := f.setup.createSingle()
		m.Flags = []string{"--data-dir="}
		rung, etcd := m.Settings, m.Settings
		etcd.Binary, etcd.Backend, etcd.Consensus = got(s.EtcdBinaries.Release(release)), "", ""
		own, etcds := filepath.Join(f.cluster.Dir(), m.Name+".rung"), filepath.Join(f.cluster.Dir(), m.Name+".etcd")
		m.Settings = etcd
		f.members.restart(m)
		m.Kill()
		m.Settings = rung
		if s.oldest().Compare(v37200) < 0 {
			m.Binary = f.binary(s.oldest())
			refuses(got(m.StartRefused(f.ctx())), m.Name+".etcd", "written by etcd")
			m.Settings = rung
		}
		ginkgo.By("replacing etcd in place on its default directory")
		f.members.restart(m)
		must(m.Stop(f.ctx()))
		gomega.Expect(own).NotTo(gomega.BeAnExistingFile())

		must(os.RemoveAll(etcds))
		f.members.restart(m)
		m.Kill()
		m.Settings = etcd
		gomega.Expect(got(m.StartRefused(f.ctx())).Output).To(haveLineWith(m.Name+".etcd", "not a directory"))
	})

	if s.Earlier == "" {
		return
	}
	s.spec("makes etcd "+string(release)+" exit once this build has opened what the earlier one wrote", tags("earlier"), func(f *fixture) {
		earlier := got(s.Earlier.Release(v36))
		m := f.setup.start(v36, withSize(1), func(c *cluster.Config) { c.Members[0].Binary = earlier }).Members()[0]
		f.kv.fill(10)
		f.members.replace(v36, m)
		must(m.Replace(f.ctx(), earlier))
		m.Kill()
		expectEtcdExits(f, m)
	})
}

func (s *suite) ownerSpec() {
	s.spec("keeps its owner when root restores, migrates, converts or serves it", tags(Quick), func(f *fixture) {
		if os.Geteuid() != 0 {
			ginkgo.Skip("only root can give files to another user")
		}
		m := f.setup.startSingle()
		f.kv.fill(10)
		backup := f.backups.save()
		m.Kill()
		wipe(m)
		must(os.Mkdir(m.DataDir(), 0o700))
		must(os.Chown(m.DataDir(), serviceUser, serviceUser))

		succeeds(f.backups.tryRestore(m, backup))
		expectOwned(m)
		f.members.restart(m)
		f.versions.awaitSettled(s.newest())
		must(m.Stop(f.ctx()))
		expectOwned(m)
		f.offline.migrate(s.oldest(), m)
		expectOwned(m)
		if s.OtherBackend != "" {
			// What a killed command leaves must not keep the service from starting.
			f.offline.killMigrate(m, cluster.ConvertSwitched, "--backend", s.OtherBackend)
			expectOwned(m)
		}
	})
}

// expectOwned checks that all of a member's files belong to serviceUser.
func expectOwned(m *cluster.Member) {
	ginkgo.GinkgoHelper()
	must(filepath.WalkDir(m.DataDir(), func(path string, _ fs.DirEntry, err error) error {
		var stat syscall.Stat_t
		must(syscall.Lstat(path, &stat))
		gomega.Expect([]uint32{stat.Uid, stat.Gid}).To(gomega.HaveEach(gomega.BeEquivalentTo(serviceUser)), "the owner of %s", path)
		return err
	}))
}
