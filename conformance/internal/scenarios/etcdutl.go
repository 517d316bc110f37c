package scenarios

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
)

// etcdutlSpecs start members on what the restore of a runbook for etcd has made.
func (s *suite) etcdutlSpecs() {
	if len(s.EtcdBinaries.Releases()) == 0 {
		return
	}
	newestEtcd := slices.MaxFunc(s.EtcdBinaries.Releases(), cluster.Release.Compare)

	for _, release := range slices.Compact([]cluster.Release{s.oldest(), s.newest()}) {
		s.spec("serves what etcdutl has restored on "+string(release)+", and uses no revision again", nil, func(f *fixture) {
			c := f.setup.start(release)
			kept := f.kv.put("key", "kept")
			backup := f.backups.save()
			lost := loseWrites(f, kept)
			c.Kill()
			for _, m := range c.Members() {
				wipe(m)
				f.backups.restoreWithEtcdutl(m, backup)
			}
			must(c.Start(f.ctx()))
			expectListed(f)
			lost.expectNotReused(f)
			f.check.finish()
		})
	}

	s.spec("takes leases, users, a bump and --wal-dir from etcdutl, wherever it is killed", nil, func(f *fixture) {
		source := f.setup.startSingle(withAuth)
		storeHistory(f)
		addAlice(f)
		want, backup := got(check.Observe(f.ctx(), source)), f.backups.save()
		source.Kill()

		m, walDir := f.setup.create(s.newest(), withAuth, withSize(1)).Members()[0], filepath.Join(f.dir, "wal")
		m.Flags = append(m.Flags, "--wal-dir="+walDir)
		f.backups.restoreWithEtcdutl(m, backup, "--wal-dir="+walDir, "--bump-revision=1000", "--mark-compacted")
		unchanged(m, func() { succeeds(got(m.Offline(f.ctx(), m.Binary, append(m.Args(), "--check-config")...))) })
		for _, step := range []cluster.Step{cluster.RestoreBatch, cluster.ConversionFilled, cluster.SettingEtcdAside, cluster.LayoutMovedIn} {
			must(m.Arm(step))
			must(m.StartMayExit())
			f.members.awaitFailpoint(m)
		}
		must(f.cluster.Start(f.ctx()))
		have := got(check.Observe(f.ctx(), m))
		gomega.Expect(have.Revision).To(gomega.Equal(want.Revision + 1000))
		gomega.Expect(have.Keys).To(gomega.Equal(want.Keys))
		gomega.Expect(got(dialAsAlice(f, m).Get(f.ctx(), "/app/leased")).Kvs[0].Lease).NotTo(gomega.BeZero())
		gomega.Expect(filepath.Join(m.DataDir(), "etcd-member", "snap", "db")).To(gomega.BeARegularFile())
		gomega.Expect(filepath.Join(walDir, "etcd-wal")).To(gomega.BeADirectory())
	})

	s.spec("serves a DATA/member from etcdutl that is swapped in, in either layout", nil, func(f *fixture) {
		for _, release := range []cluster.Release{s.oldest(), s.newest()} {
			m := f.setup.start(release, withSize(1)).Members()[0]
			kept := f.kv.put("key", "kept")
			backup := f.backups.save()
			lost := loseWrites(f, kept)
			m.Kill()
			elsewhere := filepath.Join(got(os.MkdirTemp(f.dir, "restored")), "data")
			f.backups.restoreWithEtcdutl(m, backup, "--data-dir="+elsewhere)
			must(os.Rename(memberFolder(m), memberFolder(m)+".old"))
			must(os.Rename(filepath.Join(elsewhere, "member"), memberFolder(m)))
			f.members.restart(m)
			lost.expectNotReused(f)
			m.Kill()
		}
	})

	s.spec("converts nothing from etcdutl while another restored member runs etcd", nil, func(f *fixture) {
		source := f.setup.startSingle()
		backup := f.backups.save()
		source.Kill()

		members := f.setup.create(s.newest()).Members()
		for _, m := range members {
			f.backups.restoreWithEtcdutl(m, backup)
		}
		ginkgo.By("starting etcd on two of the three")
		for _, m := range members[1:] {
			m.Install(cluster.Settings{Binary: got(s.EtcdBinaries.Release(newestEtcd))})
			must(m.Start())
		}
		must(members[1].AwaitReady(f.ctx()))
		unchanged(members[0], func() { refuses(got(members[0].StartRefused(f.ctx())), "runs etcd", "restore it on each") })
	})
}
