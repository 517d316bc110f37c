package scenarios

import (
	"os"
	"path/filepath"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// setWALDir gives a member a new --wal-dir, which does not exist yet.
func setWALDir(f *fixture, m *cluster.Member) string {
	dir := filepath.Join(got(os.MkdirTemp(f.dir, "disk")), "wal")
	m.Flags = []string{"--wal-dir=" + dir}
	return dir
}

// expectLogIn checks that the member has one log, and that it is under dir.
func expectLogIn(m *cluster.Member, dir string) {
	ginkgo.GinkgoHelper()
	gomega.Expect(filepath.EvalSymlinks(filepath.Join(m.DataDir(), "log"))).To(gomega.Equal(got(filepath.EvalSymlinks(filepath.Join(dir, "log")))))
	gomega.Expect(filepath.Glob(filepath.Join(dir, "log", "*.seg"))).NotTo(gomega.BeEmpty())
	gomega.Expect(filepath.Glob(m.DataFile("log.*"))).To(gomega.BeEmpty())
}

func (s *suite) walDirSpecs() {
	s.spec("moves the log to another disk, on to a third and home, and is killed on the way", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle()
		f.kv.fill(50)
		before := f.check.state()
		m.Kill()
		first := setWALDir(f, m)
		killAt := func(step cluster.Step) {
			m.Kill()
			must(m.Arm(step))
			must(m.Start())
			f.members.awaitFailpoint(m)
			succeeds(f.offline.run(m, "inspect"))
		}
		killAt(cluster.LogCopied)
		killAt(cluster.LogSetAside)
		f.members.restart(m)
		expectLogIn(m, first)
		m.Flags = nil
		f.members.restart(m)
		expectLogIn(m, first)

		given := setWALDir(f, m)
		killAt(cluster.LogCopied)
		second := setWALDir(f, m)
		killAt(cluster.LogSwitched)
		f.members.restart(m)
		gomega.Expect(os.ReadDir(given)).To(gomega.BeEmpty())
		expectLogIn(m, second)
		gomega.Expect(os.ReadDir(first)).To(gomega.BeEmpty())
		m.Flags = []string{"--wal-dir=" + filepath.Join(m.DataDir(), "member", "wal")}
		f.members.restart(m)
		expectLogIn(m, m.DataDir())
		gomega.Expect(os.ReadDir(second)).To(gomega.BeEmpty())
		f.check.expectState(before)
	})

	s.spec("backs up, migrates, forces and restores with the log on its own disk", nil, func(f *fixture) {
		m := f.setup.createSingle()
		dir := setWALDir(f, m)
		f.members.restart(m)
		f.versions.awaitSettled(s.newest())
		f.kv.fill(50)
		before := f.check.state()
		m.Kill()
		backup := filepath.Join(f.dir, "backup.db")
		succeeds(f.backups.command(m, "save", "--data-dir", m.DataDir(), backup))
		f.offline.migrate(s.oldest(), m)
		m.Flags = append(m.Flags, "--force-new-cluster")
		f.members.restart(m)
		expectLogIn(m, dir)
		f.check.expectRecovered(before)

		m.Kill()
		must(m.Wipe())
		refuses(got(m.StartRefused(f.ctx())), "holds a log", dir)
		refuses(f.backups.tryRestore(m, backup, "--wal-dir="+dir), "holds a log", dir)
		gomega.Expect(m.DataDir()).NotTo(gomega.BeAnExistingFile())
		dir = setWALDir(f, m)
		succeeds(f.backups.tryRestore(m, backup, "--wal-dir="+dir, exactRevisions))
		m.Flags = nil
		f.members.restart(m)
		expectLogIn(m, dir)
		f.check.expectContents(before)
	})

	s.spec("refuses to run without the log's disk, and finds it in a new place", nil, func(f *fixture) {
		m := f.setup.createSingle()
		dir := setWALDir(f, m)
		f.members.restart(m)
		f.kv.fill(50)
		before := f.check.state()

		copied := filepath.Join(f.dir, "copy")
		must(os.Mkdir(copied, 0o700))
		must(os.Symlink(filepath.Join(dir, "log"), filepath.Join(copied, "log")))
		must(os.Link(m.DataFile("stamp"), filepath.Join(copied, "stamp")))
		must(os.WriteFile(filepath.Join(copied, "member"), nil, 0o600))
		refuses(f.offline.run(m, "migrate", "--data-dir", copied, "--target-version", string(s.oldest()), "--timeout=0"), "uses it", "is a copy")

		m.Kill()
		must(os.Rename(dir, dir+".elsewhere"))
		must(os.Mkdir(dir, 0o700)) // the mount point
		refuses(got(m.StartRefused(f.ctx())), "its log", "is missing", "--wal-dir")
		refuses(f.offline.run(m, "inspect"), "its log", "is missing")
		m.Flags = []string{"--wal-dir=" + dir + ".elsewhere"}
		succeeds(f.offline.run(m, "inspect", m.Flags...))
		f.members.restart(m)
		expectLogIn(m, dir+".elsewhere")
		f.check.expectState(before)
	})

	for _, p := range s.buildPairs() {
		if p.earlier == p.current {
			continue
		}
		s.spec("rolls with --wal-dir between "+p.String(), p.tags(), func(f *fixture) {
			earlier := got(s.Earlier.Release(p.earlier))
			c := f.setup.create(p.earlier)
			dirs := map[*cluster.Member]string{}
			for _, m := range c.Members() {
				m.Binary, dirs[m] = earlier, setWALDir(f, m)
			}
			must(c.Start(f.ctx()))
			f.versions.awaitSettled(p.earlier)
			f.load.start(load.Config{})
			f.versions.roll(p.current)
			f.versions.awaitSettled(p.current)
			f.versions.enableDowngrade(p.earlier)
			for _, m := range f.leaderLast() {
				must(m.Replace(f.ctx(), earlier))
				f.load.awaitTraffic()
				expectLogIn(m, dirs[m])
			}
			f.check.finish()
		})
	}
}
