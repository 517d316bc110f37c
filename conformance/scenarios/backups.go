package scenarios

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/check"
	"github.com/rungkv/rung/conformance/cluster"
)

func (s *suite) backupSpecs() {
	s.restoreSpecs()
	s.restoredMemberSpecs()
	s.badBackupSpecs()
}

// saveBackup writes a backup of the cluster, and returns its path.
func (w *world) saveBackup() string {
	ginkgo.GinkgoHelper()
	ginkgo.By("taking a backup")
	// etcd backs up what the member has, which a follower may be behind on.
	stream := got(got(w.leader().Client(w.step())).SnapshotWithVersion(w.step())).Snapshot
	defer func() { _ = stream.Close() }()
	path := filepath.Join(got(os.MkdirTemp(w.dir, "backup")), "backup.db")
	must(os.WriteFile(path, got(io.ReadAll(stream)), 0o600))
	return path
}

// snapshotCommand runs the member's "snapshot" command. For etcd that is the
// etcdutl beside its newest server.
func (w *world) snapshotCommand(m *cluster.Member, args ...string) cluster.Exit {
	ginkgo.GinkgoHelper()
	tool := m.Binary
	if w.Control {
		server := got(filepath.EvalSymlinks(string(w.binary(w.newest()))))
		tool = cluster.Binary(filepath.Join(filepath.Dir(server), "etcdutl"))
	}
	return got(m.Offline(w.step(), tool, append([]string{"snapshot"}, args...)...))
}

// tryRestore makes the member's data directory from a backup.
func (w *world) tryRestore(m *cluster.Member, backup string, flags ...string) cluster.Exit {
	ginkgo.GinkgoHelper()
	args := slices.Concat([]string{"restore", backup}, m.IdentityFlags(), flags)
	if m.Backend != "" {
		args = append(args, "--backend="+m.Backend)
	}
	if m.Consensus != "" {
		args = append(args, "--consensus="+m.Consensus)
	}
	return w.snapshotCommand(m, args...)
}

// restoreAll replaces the data of every member, none of which may be running,
// and starts the cluster.
func (w *world) restoreAll(backup string, flags ...string) {
	ginkgo.GinkgoHelper()
	ginkgo.By("restoring the backup")
	for _, m := range w.cluster.Members() {
		must(m.Wipe())
		gomega.Expect(w.tryRestore(m, backup, flags...)).To(gomega.HaveField("Code", 0))
	}
	must(w.cluster.Start(w.step()))
}

// storeHistory writes a key that changes, one that is deleted and one with a
// lease, and compacts part of that. It returns the oldest readable revision.
func (w *world) storeHistory() (compacted int64) {
	ginkgo.GinkgoHelper()
	w.store("/app/changed", "first")
	w.store("/app/deleted", "value")
	compacted = w.store("/app/changed", "second")
	got(w.client().Compact(w.step(), compacted, clientv3.WithCompactPhysical()))
	w.store("/app/changed", "third")
	w.store("/app/leased", "value", clientv3.WithLease(got(w.client().Grant(w.step(), 3600)).ID))
	w.storeMany("/app/many/", 300, strings.Repeat("compressible ", 100))
	got(w.client().Delete(w.step(), "/app/deleted"))
	return compacted
}

// expectContents checks that every member has the view's revision, keys and leases.
func (w *world) expectContents(want check.View) {
	ginkgo.GinkgoHelper()
	w.finish()
	have := got(check.Observe(w.step(), w.cluster.Members()[0]))
	gomega.Expect(have.Revision).To(gomega.Equal(want.Revision))
	gomega.Expect(have.Keys).To(gomega.Equal(want.Keys))
	gomega.Expect(have.Leases).To(gomega.Equal(want.Leases))
}

func (s *suite) restoreSpecs() {
	restoresEverything := func(w *world, onto cluster.Release, source ...option) {
		m := w.startSingle(append(source, withAuth)...)
		compacted := w.storeHistory()
		w.addAlice()
		want, backup := got(check.Observe(w.step(), m)), w.saveBackup()
		w.cluster.Kill()

		m = w.create(onto, withAuth, withSize(1)).Members()[0]
		w.restoreAll(backup)
		w.awaitSettled(onto)
		w.expectContents(want)
		gomega.Expect(got(w.readFrom(m, "/app/deleted", clientv3.WithRev(compacted))).Kvs).To(gomega.HaveLen(1))
		gomega.Expect(errorOf(w.readFrom(m, "/app/changed", clientv3.WithRev(compacted-1)))).To(gomega.MatchError(rpctypes.ErrCompacted))

		alice := w.dialAsAlice(m)
		gomega.Expect(errorOf(alice.Put(w.step(), "/other", ""))).To(gomega.MatchError(rpctypes.ErrPermissionDenied))
		lease := got(alice.Get(w.step(), "/app/leased")).Kvs[0].Lease
		gomega.Expect(got(alice.Revoke(w.step(), clientv3.LeaseID(lease))).Header.Revision).To(gomega.Equal(want.Revision + 1))
		gomega.Expect(got(alice.Get(w.step(), "/app/leased")).Kvs).To(gomega.BeEmpty())
	}
	for _, release := range s.releases {
		s.spec("restores keys, history, leases and auth onto "+string(release), tags(when(release == s.newest(), Etcd)), func(w *world) {
			restoresEverything(w, release)
		})
	}
	if s.OtherBackend != "" {
		s.spec("restores the other backend's backup onto the oldest release", tags("mixed-backends", Quick), func(w *world) {
			restoresEverything(w, s.oldest(), func(c *cluster.Config) { c.Members[0].Backend = s.OtherBackend })
		})
	}

	s.spec("cancels a live watch as compacted after a restore with a revision bump", tags(Quick, Etcd), func(w *world) {
		c := w.start(s.newest())
		w.store("key", "kept")
		backup := w.saveBackup()
		watch := w.watchOn(w.client(), 0)
		w.store("key", "lost")
		seen := w.store("key", "lost too")
		gomega.Expect(w.revisionsThrough(watch, seen)).To(gomega.Equal([]int64{seen - 1, seen}))

		c.Kill()
		w.restoreAll(backup, "--bump-revision=1000", "--mark-compacted")
		cancelled := w.nextResponse(watch)
		gomega.Expect(cancelled.Err()).To(gomega.MatchError(rpctypes.ErrCompacted))
		for _, m := range c.Members() {
			read := got(w.readFrom(m, "key"))
			gomega.Expect(read.Header.Revision).To(gomega.Equal(seen - 2 + 1000))
			gomega.Expect(string(read.Kvs[0].Value)).To(gomega.Equal("kept"))
		}
		// The bump must also outlast a restart that comes before any write.
		c.Kill()
		must(c.Start(w.step()))
		gomega.Expect(w.store("key", "new")).To(gomega.Equal(seen - 2 + 1001))
		w.finish()
	})
}

// expectListed checks that every member lists exactly the cluster's members,
// all as voters.
func (w *world) expectListed() {
	ginkgo.GinkgoHelper()
	const line = "%s %v %v learner=%t"
	var want []string
	for _, m := range w.cluster.Members() {
		want = append(want, fmt.Sprintf(line, m.Name, []string{m.PeerURL()}, []string{m.ClientURL()}, false))
	}
	for _, m := range w.cluster.Members() {
		w.eventually(func() (have []string) {
			for _, l := range got(got(m.Client(w.step())).MemberList(w.step(), clientv3.WithSerializable())).Members {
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
		s.spec(text, tags(p.up(), p.down(), when(p.adjacent, Etcd)), func(w *world) {
			ginkgo.By("backing up a cluster that has a learner and has removed another")
			c := w.start(p.older, withSize(1))
			must(c.Remove(w.step(), got(c.Add(w.step(), w.settings(p.older), cluster.Learner))))
			got(c.Add(w.step(), w.settings(p.older), cluster.Learner))
			w.storeHistory()
			want, backup := got(check.Observe(w.step(), c.Members()[0])), w.saveBackup()
			c.Kill()

			c = w.create(p.older, func(c *cluster.Config) {
				for i := range c.Members {
					c.Members[i].Name = fmt.Sprint("restored", i+1)
				}
			})
			w.restoreAll(backup)
			w.expectListed()
			added := got(c.Join(w.step(), w.settings(p.older), cluster.Voter))
			w.expectListed()
			must(c.Remove(w.step(), added))
			w.expectListed()
			w.roll(p.newer)
			w.expectListed()

			ginkgo.By("replacing a member with an empty one")
			must(c.Remove(w.step(), c.Members()[0]))
			must(c.Promote(w.step(), got(c.Join(w.step(), w.settings(p.newer), cluster.Learner))))
			w.expectListed()
			w.downgrade(p.older)
			c.Kill()
			must(c.Start(w.step()))
			w.expectListed()

			ginkgo.By("checking that two of the three are a quorum, so that Raft counts no ghost")
			w.leader().Kill()
			w.leader()
			must(c.Start(w.step()))
			w.expectContents(want)
		})
	}

	s.spec("hands all of a restored member's data to two empty ones, with no write", tags(Quick, Etcd), func(w *world) {
		source := w.startSingle()
		w.storeHistory()
		want, backup := got(check.Observe(w.step(), source)), w.saveBackup()
		source.Kill()

		first := w.createSingle()
		w.restoreAll(backup)
		for range 2 {
			got(w.cluster.Join(w.step(), w.settings(s.newest()), cluster.Voter))
		}
		must(w.cluster.Remove(w.step(), first))
		w.expectListed()
		w.expectContents(want)
	})
}

func (s *suite) badBackupSpecs() {
	// Not for etcd, whose "snapshot status" does not verify the hash.
	s.spec("refuses a damaged backup, and leaves nothing behind", tags(Quick), func(w *world) {
		m := w.startSingle()
		w.storeHistory()
		backup := w.saveBackup()
		m.Kill()
		gomega.Expect(w.snapshotCommand(m, "status", backup)).To(gomega.HaveField("Code", 0))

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
			"a flip anywhere":          flipped(int(w.seed % uint64(len(whole)))),
			"a flip in the checksum":   flipped(len(whole) - 1),
		} {
			ginkgo.By("trying a file with " + damage)
			must(os.WriteFile(backup, content, 0o600))
			parent := got(os.MkdirTemp(w.dir, "target"))
			gomega.Expect(w.snapshotCommand(m, "status", backup)).To(exitWith(1, backup))
			gomega.Expect(w.tryRestore(m, backup, "--data-dir="+filepath.Join(parent, "data"))).To(exitWith(1, backup))
			gomega.Expect(os.ReadDir(parent)).To(gomega.BeEmpty())
			gomega.Expect(os.ReadDir(filepath.Dir(backup))).To(gomega.HaveLen(1))
		}
	})

	s.spec("serves nothing from a restore that was killed, and restores over no data", nil, func(w *world) {
		source := w.startSingle()
		w.storeHistory()
		want, backup := got(check.Observe(w.step(), source)), w.saveBackup()
		source.Kill()
		before := got(source.Fingerprint())
		gomega.Expect(w.tryRestore(source, backup)).To(exitWith(1, "not empty"))
		gomega.Expect(source.Fingerprint()).To(gomega.Equal(before))

		m := w.createSingle()
		must(m.Arm(cluster.RestoreBatch))
		gomega.Expect(w.tryRestore(m, backup)).To(gomega.HaveField("Signal", syscall.SIGKILL))
		gomega.Expect(m.StartRefused(w.step())).To(exitWith(1, "restore"))
		gomega.Expect(w.tryRestore(m, backup)).To(exitWith(0, "restoring"))
		must(w.cluster.Start(w.step()))
		w.expectContents(want)
	})

	s.spec("refuses etcd's data directory unchanged, with advice that works", nil, func(w *world) {
		source := w.startSingle()
		w.storeHistory()
		want, backup := got(check.Observe(w.step(), source)), got(os.ReadFile(w.saveBackup()))
		source.Kill()

		// etcd's database is a backup without the checksum.
		m := w.createSingle()
		database := filepath.Join(m.DataDir(), "member", "snap", "db")
		must(os.MkdirAll(filepath.Dir(database), 0o700))
		must(os.Mkdir(filepath.Join(m.DataDir(), "member", "wal"), 0o700))
		must(os.WriteFile(database, backup[:len(backup)-sha256.Size], 0o600))
		before := got(m.Fingerprint())
		gomega.Expect(m.StartRefused(w.step())).To(exitWith(1, "written by etcd", "snapshot restore "+database+" --skip-hash-check"))

		w.createSingle()
		w.restoreAll(database, "--skip-hash-check")
		w.expectContents(want)
		gomega.Expect(m.Fingerprint()).To(gomega.Equal(before))
	})
}
