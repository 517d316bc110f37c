package scenarios

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

func memberFolder(m *cluster.Member) string { return filepath.Join(m.DataDir(), "member") }

// keepOnlyMemberFolder leaves what an archive of DATA/member gives when it is put back.
func keepOnlyMemberFolder(m *cluster.Member) {
	ginkgo.GinkgoHelper()
	archive := m.DataDir() + ".archive"
	must(os.Rename(memberFolder(m), archive))
	wipe(m)
	must(os.Mkdir(m.DataDir(), 0o700))
	must(os.Rename(archive, memberFolder(m)))
}

// layoutSpecs treat DATA/member as the scripts of etcd's operators do.
func (s *suite) layoutSpecs() {
	if !slices.Contains(s.releases, v37100) || !slices.Contains(s.releases, v37200) {
		return
	}
	s.spec("serves its data from an archived or restored DATA/member, and below 3.7.200 refuses one", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle()
		f.kv.fill(10)
		m.Kill()
		keepOnlyMemberFolder(m)
		unchanged(m, func() { succeeds(f.offline.run(m, "migrate", "--target-version", string(v37100), "--dry-run")) })
		f.members.restart(m)
		gomega.Expect(f.kv.count(filledPrefix)).To(gomega.Equal(10))

		// A runbook restores elsewhere, and moves only that folder into place.
		backup := f.backups.save()
		m.Kill()
		must(os.RemoveAll(memberFolder(m)))
		elsewhere := filepath.Join(f.dir, "restored")
		succeeds(f.backups.tryRestore(m, backup, "--data-dir="+elsewhere))
		must(os.Rename(filepath.Join(elsewhere, "member"), memberFolder(m)))
		f.members.restart(m)
		gomega.Expect(f.kv.count(filledPrefix)).To(gomega.Equal(10))

		m.Kill()
		f.offline.migrate(v37100, m)
		keepOnlyMemberFolder(m)
		unchanged(m, func() { refuses(got(m.StartRefused(f.ctx())), "not the data that was beside that file") })
	})

	s.spec("joins as new once DATA/member is moved aside", nil, func(f *fixture) {
		c := f.setup.start(s.newest())
		f.kv.fill(10)
		old := c.Members()[2]
		old.Kill()
		must(c.Remove(f.ctx(), old))
		must(os.Rename(memberFolder(old), memberFolder(old)+".old"))
		m := got(c.Add(f.ctx(), old.Settings, cluster.Voter))
		must(os.Rename(old.DataDir(), m.DataDir()))
		f.members.restart(m)
		gomega.Expect(filepath.Join(memberFolder(m), "stamp")).To(gomega.BeARegularFile())
		f.check.finish()
	})

	s.spec("loses nothing when it is killed while its layout changes", nil, func(f *fixture) {
		f.setup.startLoaded(s.newest())
		m := f.cluster.Members()[0]
		must(m.Arm(cluster.LayoutMovedOut))
		got(f.client().Downgrade(f.ctx(), clientv3.DowngradeEnable, string(v37100)))
		f.members.awaitFailpoint(m)
		unchanged(m, func() { succeeds(f.offline.run(m, "inspect")) })
		f.members.restart(m)
		must(f.cluster.AwaitVersions(f.ctx(), cluster.Versions{Cluster: v37100, Storage: v37100}))
		gomega.Expect(memberFolder(m)).To(gomega.BeARegularFile())

		must(m.Arm(cluster.LayoutMovedIn))
		got(f.client().Downgrade(f.ctx(), clientv3.DowngradeCancel, ""))
		f.members.awaitFailpoint(m)
		unchanged(m, func() { succeeds(f.offline.run(m, "inspect")) })
		f.members.restart(m)
		f.versions.awaitSettled(s.newest())
		f.check.finish()
	})

	for _, p := range s.buildPairs() {
		if p.current == s.newest() && p.earlier != s.oldest() {
			s.earlierLayoutSpec(p)
		}
	}
}

func (s *suite) earlierLayoutSpec(p buildPair) {
	s.spec("is refused as it is, and opens after the way down, between "+p.String(), p.tags(), func(f *fixture) {
		earlier := got(s.Earlier.Release(p.earlier))
		m := f.setup.startSingle()
		f.kv.fill(10)
		m.Kill()
		f.members.expectRefusedOn(m, earlier, "too new", string(s.newest()))
		keepOnlyMemberFolder(m)
		f.members.expectRefusedOn(m, earlier, "has not changed it")

		for _, down := range []func(){
			func() { f.versions.enableDowngrade(p.earlier); m.Kill() },
			func() { m.Kill(); f.offline.migrate(p.earlier, m) },
		} {
			f.members.replace(s.newest(), m)
			f.versions.awaitSettled(s.newest())
			gomega.Expect(filepath.Join(memberFolder(m), "stamp")).To(gomega.BeARegularFile())
			down()
			must(m.Replace(f.ctx(), earlier))
			f.versions.awaitSettled(p.earlier)
			gomega.Expect(f.kv.count(filledPrefix)).To(gomega.Equal(10))
		}
	})
}
