package scenarios

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
)

func (s *suite) backupSpecs() {
	s.restoreSpecs()
	s.restoredMemberSpecs()
	s.badBackupSpecs()
	s.revisionSpecs()
	s.etcdutlSpecs()
}

// storeHistory writes a key that changes, one that is deleted and one with a
// lease, and compacts part of that. It returns the oldest readable revision.
func storeHistory(f *fixture) (compacted int64) {
	ginkgo.GinkgoHelper()
	f.kv.put("/app/changed", "first")
	f.kv.put("/app/deleted", "value")
	compacted = f.kv.put("/app/changed", "second")
	got(f.client().Compact(f.ctx(), compacted, clientv3.WithCompactPhysical()))
	f.kv.put("/app/changed", "third")
	f.kv.put("/app/leased", "value", clientv3.WithLease(got(f.client().Grant(f.ctx(), 3600)).ID))
	f.kv.putMany("/app/many/", 300, strings.Repeat("compressible ", 100))
	got(f.client().Delete(f.ctx(), "/app/deleted"))
	return compacted
}

func (s *suite) restoreSpecs() {
	restoresEverything := func(f *fixture, onto cluster.Release, source ...option) {
		m := f.setup.startSingle(append(source, withAuth)...)
		compacted := storeHistory(f)
		addAlice(f)
		want, backup := got(check.Observe(f.ctx(), m)), f.backups.save()
		f.cluster.Kill()

		m = f.setup.create(onto, withAuth, withSize(1)).Members()[0]
		f.backups.restoreAll(backup, exactRevisions)
		f.versions.awaitSettled(onto)
		f.check.expectContents(want)
		gomega.Expect(got(f.kv.readFrom(m, "/app/deleted", clientv3.WithRev(compacted))).Kvs).To(gomega.HaveLen(1))
		gomega.Expect(errorOf(f.kv.readFrom(m, "/app/changed", clientv3.WithRev(compacted-1)))).To(gomega.MatchError(rpctypes.ErrCompacted))

		alice := dialAsAlice(f, m)
		gomega.Expect(errorOf(alice.Put(f.ctx(), "/other", ""))).To(gomega.MatchError(rpctypes.ErrPermissionDenied))
		lease := got(alice.Get(f.ctx(), "/app/leased")).Kvs[0].Lease
		gomega.Expect(got(alice.Revoke(f.ctx(), clientv3.LeaseID(lease))).Header.Revision).To(gomega.Equal(want.Revision + 1))
		gomega.Expect(got(alice.Get(f.ctx(), "/app/leased")).Kvs).To(gomega.BeEmpty())
	}
	for _, release := range s.releases {
		s.spec("restores keys, history, leases and auth onto "+string(release), tags(when(release == s.newest(), Etcd)), func(f *fixture) {
			restoresEverything(f, release)
		})
	}
	if s.OtherBackend != "" {
		s.spec("restores the other backend's backup onto the oldest release", tags("mixed-backends", Quick), func(f *fixture) {
			restoresEverything(f, s.oldest(), func(c *cluster.Config) { c.Members[0].Backend = s.OtherBackend })
		})
	}

	s.spec("cancels a live watch as compacted after a restore with a revision bump", tags(Quick, Etcd), func(f *fixture) {
		c := f.setup.start(s.newest())
		kept := f.kv.put("key", "kept")
		backup := f.backups.save()
		// With no revision a watch starts at its member's, which may still be behind.
		watch := f.watches.open(f.client(), kept+1)
		f.kv.put("key", "lost")
		seen := f.kv.put("key", "lost too")
		gomega.Expect(f.watches.revisionsThrough(watch, seen)).To(gomega.Equal([]int64{seen - 1, seen}))

		c.Kill()
		f.backups.restoreAll(backup, "--bump-revision=1000", "--mark-compacted")
		cancelled := f.watches.next(watch)
		gomega.Expect(cancelled.Err()).To(gomega.MatchError(rpctypes.ErrCompacted))
		for _, m := range c.Members() {
			read := got(f.kv.readFrom(m, "key"))
			gomega.Expect(read.Header.Revision).To(gomega.Equal(seen - 2 + 1000))
			gomega.Expect(string(read.Kvs[0].Value)).To(gomega.Equal("kept"))
		}
		// The bump must also outlast a restart that comes before any write.
		c.Kill()
		must(c.Start(f.ctx()))
		gomega.Expect(f.kv.put("key", "new")).To(gomega.Equal(seen - 2 + 1001))
		f.check.finish()
	})
}

// expectListed checks that every member lists exactly the cluster's members,
// all as voters.
func expectListed(f *fixture) {
	ginkgo.GinkgoHelper()
	const line = "%s %v %v learner=%t"
	var want []string
	for _, m := range f.cluster.Members() {
		want = append(want, fmt.Sprintf(line, m.Name, []string{m.PeerURL()}, []string{m.ClientURL()}, false))
	}
	for _, m := range f.cluster.Members() {
		f.eventually(func() (have []string) {
			for _, l := range got(got(m.Client(f.ctx())).MemberList(f.ctx(), clientv3.WithSerializable())).Members {
				have = append(have, fmt.Sprintf(line, l.Name, l.PeerURLs, l.ClientURLs, l.IsLearner))
			}
			return have
		}).Should(gomega.ConsistOf(want), "the list of %s", m)
	}
}

func (s *suite) restoredMemberSpecs() {
	for _, p := range s.pairs() {
		if !p.quick {
			continue
		}
		text := fmt.Sprintf("has exactly the intended members after a restore under new names, from %s to %s and back", p.older, p.newer)
		s.spec(text, tags(p.up(), p.down(), when(p.adjacent, Etcd)), func(f *fixture) {
			ginkgo.By("backing up a cluster that has a learner and has removed another")
			c := f.setup.start(p.older, withSize(1))
			must(c.Remove(f.ctx(), got(c.Add(f.ctx(), f.settings(p.older), cluster.Learner))))
			got(c.Add(f.ctx(), f.settings(p.older), cluster.Learner))
			storeHistory(f)
			want, backup := got(check.Observe(f.ctx(), c.Members()[0])), f.backups.save()
			c.Kill()

			c = f.setup.create(p.older, func(c *cluster.Config) {
				for i := range c.Members {
					c.Members[i].Name = fmt.Sprint("restored", i+1)
				}
			})
			f.backups.restoreAll(backup, exactRevisions)
			expectListed(f)
			added := got(c.Join(f.ctx(), f.settings(p.older), cluster.Voter))
			expectListed(f)
			must(c.Remove(f.ctx(), added))
			expectListed(f)
			f.versions.roll(p.newer)
			expectListed(f)

			ginkgo.By("replacing a member with an empty one")
			must(c.Remove(f.ctx(), c.Members()[0]))
			must(c.Promote(f.ctx(), got(c.Join(f.ctx(), f.settings(p.newer), cluster.Learner))))
			expectListed(f)
			f.versions.downgrade(p.older)
			c.Kill()
			must(c.Start(f.ctx()))
			expectListed(f)

			ginkgo.By("checking that two of the three are a quorum, so that Raft counts no ghost")
			f.leader().Kill()
			f.leader()
			must(c.Start(f.ctx()))
			f.check.expectContents(want)
		})
	}

	s.spec("hands all of a restored member's data to two empty ones, with no write", tags(Quick, Etcd), func(f *fixture) {
		source := f.setup.startSingle()
		storeHistory(f)
		want, backup := got(check.Observe(f.ctx(), source)), f.backups.save()
		source.Kill()

		first := f.setup.createSingle()
		f.backups.restoreAll(backup, exactRevisions)
		for range 2 {
			got(f.cluster.Join(f.ctx(), f.settings(s.newest()), cluster.Voter))
		}
		must(f.cluster.Remove(f.ctx(), first))
		expectListed(f)
		f.check.expectContents(want)
	})
}

func (s *suite) badBackupSpecs() {
	// Not for etcd, whose "snapshot status" does not verify the hash.
	s.spec("refuses a damaged backup, and leaves nothing behind", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle()
		storeHistory(f)
		backup := f.backups.save()
		m.Kill()
		gomega.Expect(f.backups.command(m, "status", backup)).To(gomega.HaveField("Code", 0))

		whole := got(os.ReadFile(backup))
		flipped := func(at int) []byte {
			damaged := slices.Clone(whole)
			damaged[at] ^= 1
			return damaged
		}
		for damage, content := range map[string][]byte{
			"no bytes":                 nil,
			"half of its bytes":        whole[:len(whole)/2],
			"its last byte cut off":    whole[:len(whole)-1],
			"no checksum":              whole[:len(whole)-sha256.Size],
			"a flip in the first page": flipped(20),
			"a flip anywhere":          flipped(int(f.seed % uint64(len(whole)))),
			"a flip in the checksum":   flipped(len(whole) - 1),
		} {
			ginkgo.By("trying a file with " + damage)
			must(os.WriteFile(backup, content, 0o600))
			parent := got(os.MkdirTemp(f.dir, "target"))
			gomega.Expect(f.backups.command(m, "status", backup)).To(exitWith(1, backup))
			gomega.Expect(f.backups.tryRestore(m, backup, "--data-dir="+filepath.Join(parent, "data"))).To(exitWith(1, backup))
			gomega.Expect(os.ReadDir(parent)).To(gomega.BeEmpty())
			gomega.Expect(os.ReadDir(filepath.Dir(backup))).To(gomega.HaveLen(1))
		}
	})

	s.spec("serves nothing from a restore that was killed, and restores over no data", nil, func(f *fixture) {
		source := f.setup.startSingle()
		storeHistory(f)
		want, backup := got(check.Observe(f.ctx(), source)), f.backups.save()
		source.Kill()
		before := got(source.Fingerprint())
		gomega.Expect(f.backups.tryRestore(source, backup)).To(exitWith(1, "not empty"))
		gomega.Expect(source.Fingerprint()).To(gomega.Equal(before))

		m := f.setup.createSingle()
		must(m.Arm(cluster.RestoreBatch))
		gomega.Expect(f.backups.tryRestore(m, backup)).To(gomega.HaveField("Signal", syscall.SIGKILL))
		gomega.Expect(m.StartRefused(f.ctx())).To(exitWith(1, "restore"))
		gomega.Expect(f.backups.tryRestore(m, backup)).To(exitWith(0, "restoring"))
		must(f.cluster.Start(f.ctx()))
		f.check.expectRecovered(want)
	})

	s.spec("refuses etcd's data directory unchanged, with advice that works", nil, func(f *fixture) {
		source := f.setup.startSingle()
		storeHistory(f)
		want, backup := got(check.Observe(f.ctx(), source)), got(os.ReadFile(f.backups.save()))
		source.Kill()

		// etcd's database is a backup without the checksum.
		m := f.setup.createSingle()
		database := filepath.Join(m.DataDir(), "member", "snap", "db")
		must(os.MkdirAll(filepath.Dir(database), 0o700))
		must(os.Mkdir(filepath.Join(m.DataDir(), "member", "wal"), 0o700))
		must(os.WriteFile(database, backup[:len(backup)-sha256.Size], 0o600))
		before := got(m.Fingerprint())
		gomega.Expect(m.StartRefused(f.ctx())).To(exitWith(1, "written by etcd", "snapshot restore "+database+" --skip-hash-check"))

		f.setup.createSingle()
		f.backups.restoreAll(database, "--skip-hash-check", exactRevisions)
		f.check.expectContents(want)
		gomega.Expect(m.Fingerprint()).To(gomega.Equal(before))
	})
}
