package scenarios

import (
	"io"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// exactRevisions makes a restore go on from the backup's own revision.
const exactRevisions = "--bump-revision=0"

// lostHistory is a history that went on after the point at which it is taken up again.
type lostHistory struct {
	// kept is the last revision that survives, and seen the last that a client saw.
	kept, seen int64
}

// loseWrites writes past the revision kept, at which "key" is "kept".
func loseWrites(f *fixture, kept int64) lostHistory {
	ginkgo.GinkgoHelper()
	f.kv.put("key", "lost")
	return lostHistory{kept: kept, seen: f.kv.put("key", "lost too")}
}

// expectNotReused checks that a client of the lost history is told to start afresh.
// It returns a new revision.
func (h lostHistory) expectNotReused(f *fixture) int64 {
	ginkgo.GinkgoHelper()
	next := f.kv.put("other", "new")
	gomega.Expect(next).To(gomega.And(gomega.BeNumerically(">", h.seen+1000), gomega.BeNumerically("<", 1e14)))
	for _, m := range f.cluster.Running() {
		gomega.Expect(errorOf(f.kv.readFrom(m, "key", clientv3.WithRev(h.seen)))).To(gomega.MatchError(rpctypes.ErrCompacted))
		gomega.Expect(f.watches.next(f.watches.open(got(m.Client(f.ctx())), h.seen+1)).Err()).To(gomega.MatchError(rpctypes.ErrCompacted))
	}
	return next
}

// expectReadable checks whether the history before the gap is there, on every member.
func (h lostHistory) expectReadable(f *fixture, readable bool) {
	ginkgo.GinkgoHelper()
	for _, m := range f.cluster.Running() {
		read, err := f.kv.readFrom(m, "key", clientv3.WithRev(h.kept))
		if !readable {
			gomega.Expect(err).To(gomega.MatchError(rpctypes.ErrCompacted))
			continue
		}
		must(err)
		gomega.Expect(read.Kvs).To(gomega.HaveExactElements(gomega.HaveField("Value", []byte("kept"))))
	}
}

// restoreLosingWrites starts a cluster, and restores it to before its last writes.
func restoreLosingWrites(f *fixture, release cluster.Release, options ...option) (h lostHistory, backup string) {
	ginkgo.GinkgoHelper()
	f.setup.start(release, options...)
	kept := f.kv.put("key", "kept")
	backup = f.backups.save()
	h = loseWrites(f, kept)
	f.cluster.Kill()
	f.backups.restoreAll(backup)
	return h, backup
}

func (s *suite) revisionSpecs() {
	s.restoredRevisionSpecs()
	s.forcedRevisionSpecs()
	s.putBackSpecs()

	s.spec("refuses a backup from a member that is cut off, and names the offline command", nil, func(f *fixture) {
		c := f.setup.start(s.newest())
		behind := f.leaderLast()[0]
		behind.Kill()
		f.kv.put("order", "paid")
		c.Kill()
		must(behind.Start())
		response, err := got(behind.Client(f.ctx())).SnapshotWithVersion(f.ctx())
		if err == nil {
			_, err = io.ReadAll(response.Snapshot)
			must(response.Snapshot.Close())
		}
		gomega.Expect(err).To(gomega.MatchError(gomega.ContainSubstring("rung snapshot save --data-dir")))
	})
}

func (s *suite) restoredRevisionSpecs() {
	s.spec("uses no revision twice after a restore, and keeps the history", tags(Quick), func(f *fixture) {
		c := f.setup.start(s.newest())
		kept := f.kv.put("key", "kept")
		backup := f.backups.save()
		watch := f.watches.open(f.client(), kept+1)
		h := loseWrites(f, kept)
		f.watches.revisionsThrough(watch, h.seen)
		c.Kill()
		f.backups.restoreAll(backup)

		gomega.Expect(f.watches.next(watch).Err()).To(gomega.MatchError(rpctypes.ErrCompacted))
		next := h.expectNotReused(f)
		h.expectReadable(f, true)
		gomega.Expect(f.watches.revisionsThrough(f.watches.open(f.client(), kept), next)).To(gomega.Equal([]int64{kept, next}))
		gomega.Expect(f.watches.revisionsThrough(f.watches.open(f.client(), kept+1), next)).To(gomega.Equal([]int64{next}))
		f.check.finish()
	})

	s.spec("uses no revision twice when a backup is restored again, or one of the restored cluster", nil, func(f *fixture) {
		first, backup := restoreLosingWrites(f, s.newest())
		second := loseWrites(f, first.kept)
		f.cluster.Kill()
		f.backups.restoreAll(backup)
		second.expectNotReused(f)

		later := f.backups.save()
		third := loseWrites(f, first.kept)
		f.cluster.Kill()
		f.backups.restoreAll(later)
		for _, h := range []lostHistory{first, second, third} {
			h.expectNotReused(f)
		}
		got(f.cluster.Join(f.ctx(), f.settings(s.newest()), cluster.Voter))
		first.expectReadable(f, true)
		first.expectNotReused(f)
		f.check.finish()
	})

	s.spec("uses no revision twice when clients come before the restored cluster has a quorum", nil, func(f *fixture) {
		c := f.setup.start(s.newest())
		kept := f.kv.put("key", "kept")
		backup := f.backups.save()
		h := loseWrites(f, kept)
		c.Kill()
		for _, m := range c.Members() {
			must(m.Wipe())
			succeeds(f.backups.tryRestore(m, backup))
		}
		first := c.Members()[0]
		must(first.Start())
		client := got(first.Client(f.ctx()))
		current, ahead := f.watches.open(client, kept+1), f.watches.open(client, h.seen+1)

		// The third member stays away, which keeps a new cluster at its first version.
		must(c.Members()[1].Start())
		next := got(client.Put(f.ctx(), "key", "new")).Header.Revision
		gomega.Expect(next).To(gomega.BeNumerically(">", h.seen+1000))
		gomega.Expect(f.watches.revisionsThrough(current, next)).To(gomega.Equal([]int64{next}))
		gomega.Expect(f.watches.next(ahead).CompactRevision).To(gomega.Equal(next - 1))
		must(c.Start(f.ctx()))
		h.expectReadable(f, true)
		f.check.finish()
	})

	s.spec("uses no revision twice after restores with a release that has no gaps", nil, func(f *fixture) {
		h, _ := restoreLosingWrites(f, v36)
		h.expectNotReused(f)
		h.expectReadable(f, false)
		f.cluster.Kill()

		h, backup := restoreLosingWrites(f, v36, withSize(1))
		h = loseWrites(f, h.kept)
		f.cluster.Kill()
		f.backups.restoreAll(backup)
		seen := h.expectNotReused(f)

		ginkgo.By("restoring with a bump that falls short of the last jump")
		f.cluster.Kill()
		f.backups.restoreAll(backup, "--bump-revision=1000000000", "--mark-compacted")
		gomega.Expect(f.watches.next(f.watches.open(f.client(), seen+1)).Err()).To(gomega.MatchError(rpctypes.ErrCompacted))
	})

	for _, how := range []string{"online", "offline", "by backup"} {
		s.spec("uses no revision twice when a restored cluster goes down "+how, nil, func(f *fixture) {
			h, _ := restoreLosingWrites(f, s.newest())
			next := h.expectNotReused(f)
			switch how {
			case "online":
				f.versions.downgrade(v36)
			case "offline":
				must(f.cluster.Stop(f.ctx()))
				f.offline.migrate(v36, f.cluster.Members()...)
				for _, m := range f.cluster.Members() {
					m.Binary = f.binary(v36)
				}
				must(f.cluster.Start(f.ctx()))
			default:
				backup := f.backups.save()
				f.cluster.Kill()
				f.setup.create(v36)
				f.backups.restoreAll(backup, exactRevisions)
			}
			gomega.Expect(h.expectNotReused(f)).To(gomega.Equal(next + 1))
			h.expectReadable(f, false)
			gomega.Expect(f.watches.revisionsThrough(f.watches.open(f.client(), next), next+1)).To(gomega.Equal([]int64{next, next + 1}))
			f.check.finish()
		})
	}
}

func (s *suite) forcedRevisionSpecs() {
	for _, held := range []bool{false, true} {
		s.spec("uses no revision twice in a forced cluster"+when(held, " that is held at an earlier release"), nil, func(f *fixture) {
			c := f.setup.start(s.newest())
			if held {
				succeeds(f.ctl.run("hold"))
				succeeds(f.ctl.run("downgrade", string(v36)))
				succeeds(f.ctl.run("downgrade", "--cancel"))
			}
			kept, survivor := f.kv.put("key", "kept"), f.leaderLast()[0]
			f.check.finish()
			must(survivor.Stop(f.ctx()))
			others := slices.DeleteFunc(c.Members(), func(m *cluster.Member) bool { return m == survivor })
			client := got(others[0].Client(f.ctx()))
			got(client.Put(f.ctx(), "key", "lost"))
			h := lostHistory{kept: kept, seen: got(client.Put(f.ctx(), "key", "lost too")).Header.Revision}
			c.Kill()

			force(f, survivor)
			h.expectNotReused(f)
			h.expectReadable(f, !held)
		})
	}
}
