package scenarios

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// continuousTimelineSpecs put several histories at one URL, and let old files go.
func (s *suite) continuousTimelineSpecs() {
	s.continuousSpec("keeps two clusters at one URL apart, and asks which to restore", nil, func(b *backingUp) {
		first := b.start(withSize(1), withFlags(shortRetention))
		second := b.start(withSize(1), withFlags(shortRetention))
		expectKeptApart(b, first, second)
	})
	s.continuousSpec("gives a test restore with the same flags a timeline of its own", nil, func(b *backingUp) {
		original := b.start(withSize(1), withFlags(shortRetention))
		b.changeAccounts("user")
		b.mark()
		// It has the original's name, token and advertised peer URL, and so its IDs.
		twin := b.setup.createSingle(b.withBackup, withFlags(shortRetention))
		identity := append(original.Members()[0].IdentityFlags(), "--data-dir="+twin.DataDir())
		twin.Flags = append(twin.Flags, identity...)
		b.restoreCluster(append(identity, exactRevisions))
		ginkgo.By("passing the retention while the original is idle")
		first := b.awaitUploaded().Newest.Revision
		b.mark()
		b.await("a deletion", func(s *admin.BackupStatus) bool { return s.Oldest.Revision > first })
		expectKeptApart(b, original, b.cluster)
	})
	s.continuousSpec("keeps the backup of a cluster that starts again with wiped disks, and does not restore the empty one unasked", nil, expectWipedClusterApart)
	s.continuousSpec("deletes what is past the retention, and can always restore what it lists", nil, expectRetention)
}

const (
	retention      = 2 * time.Second
	shortRetention = "--backup-retention=2s"
)

// expectKeptApart writes other values to two clusters, at the same revisions. After a restart,
// each has to find its timeline again.
func expectKeptApart(b *backingUp, clusters ...*cluster.Cluster) {
	ends := make([]moment, len(clusters))
	for round := range 3 {
		for i, c := range clusters {
			if b.cluster = c; round == 1 {
				b.members.restart(c.Members()...)
			}
			b.changeAccounts(fmt.Sprint("cluster", i, "-", round))
			ends[i] = b.mark()
		}
	}
	gomega.Expect(b.list()).To(gomega.HaveLen(2))
	succeeds(b.verify())
	b.expectRestoreRefused(b.keyFlags(), "two clusters", "--timeline")
	for i, end := range ends {
		clusters[i].Kill()
		b.expectRestores(end, fmt.Sprint("--timeline=", i+1))
	}
}

func expectWipedClusterApart(b *backingUp) {
	c := b.start(withFlags(shortRetention))
	b.changeAccounts("user")
	lost := b.mark()
	c.Kill()
	wipe(c.Members()...)
	must(c.Start(b.ctx()))
	gomega.Expect(b.awaitUploaded().Timeline).To(gomega.BeEquivalentTo(2))
	b.expectRestoreRefused(b.keyFlags(), "without its data", "--timeline")

	ginkgo.By("passing the lost cluster's revision, and the retention")
	b.load.start(lastingLoad)
	first := b.awaitUploaded().Oldest.Revision
	b.await("a deletion", func(s *admin.BackupStatus) bool { return s.Oldest.Revision > max(first, lost.Revision) })
	b.check.finishPlanned()
	b.expectRestores(lost, "--timeline=1")
}

func expectRetention(b *backingUp) {
	m := b.startSingle(withFlags(shortRetention))
	began, random := time.Now(), rand.New(rand.NewPCG(b.seed, 0))
	b.load.start(lastingLoad)
	var oldest admin.BackupPoint
	for range 3 {
		oldest = b.await("a deletion", func(s *admin.BackupStatus) bool { return s.Oldest.Revision > max(oldest.Revision, 1) }).Oldest
		time.Sleep(time.Duration(random.Int64N(int64(time.Second))))
		m.Kill()
		timelines := b.list()
		gomega.Expect(timelines).To(gomega.HaveLen(1))
		offered := timelines[0]
		gomega.Expect(time.Since(offered.Oldest.Time)).To(gomega.BeNumerically(">=", retention))
		succeeds(b.verify())

		hashes := map[int64]uint32{}
		for _, point := range []admin.BackupPoint{offered.Oldest, offered.Newest} {
			for _, flag := range []string{toTime(point.Time), toRevision(point.Revision)} {
				b.onRestored([]string{flag}, func() {
					restored := b.observe()
					gomega.Expect(restored.Revision).To(gomega.Equal(point.Revision))
					hashes[point.Revision] = restored.Hash
				})
			}
		}
		b.members.restart(m)
		for revision, hash := range hashes {
			gomega.Expect(hashAt(b.fixture, m, revision)).To(gomega.Equal(hash))
		}
	}
	gomega.Expect(b.files("*/segments/*/0000000001")).To(gomega.BeEmpty())
	gomega.Expect(b.files("*/parts/0000000001")).To(gomega.BeEmpty())
	gomega.Expect(b.metric(m, "oldest_timestamp_seconds")).To(gomega.BeNumerically(">", began.Unix()))
	b.expectRestoreRefused(append(b.keyFlags(), toTime(began)), "outside")
	b.finishUnbroken()
}
