package scenarios

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// Continuous labels the specs of the continuous backup.
const Continuous = "continuous"

func (s *suite) continuousSpecs() {
	if s.Control || s.Rungctl == "" || s.newest().Compare(v37200) < 0 {
		return
	}
	s.continuousSpec("restores a deleted and compacted prefix, with what was written just before", tags(Quick), expectMistakeRestored)
	for _, size := range []int{1, 3} {
		text := fmt.Sprintf("restores keys, history, leases, users and roles into a cluster of %d, at the end, a revision and a time", size)
		s.continuousSpec(text, nil, func(b *backingUp) { expectEveryPointRestored(b, size) })
	}
	s.continuousSpec("restores each of the times and revisions within one segment", nil, expectPointsWithinSegment)
	s.continuousSpec("restores a cluster that has lost every disk under load, and goes on backing it up", nil, expectLostDisksRestored)
	s.continuousSpec("ends segments by their size, within a revision too", nil, expectLargeSegments)
	if len(s.EtcdBinaries.Releases()) > 0 {
		s.continuousSpec("writes a file that etcdutl restores and etcd serves", nil, expectFileServedByEtcd)
	}
	s.continuousChangeSpecs()
	s.continuousOutageSpecs()
	s.continuousTimelineSpecs()
	s.continuousKeySpecs()
	s.continuousDamageSpecs()
	s.continuousS3Specs()
}

func expectMistakeRestored(b *backingUp) {
	b.startSingle()
	b.changeAccounts("team")
	b.kv.put("/team/secret", "made just before")
	before := b.observe()
	deleted := got(b.client().Delete(b.ctx(), "/team/", clientv3.WithPrefix())).Header.Revision
	got(b.client().Compact(b.ctx(), deleted))
	b.awaitUploaded()
	gomega.Expect(succeeds(b.ctl.run("status"))).To(gomega.And(haveLineWith(b.url, "timeline 1", "up to date"), haveLineWith("Restorable", fmt.Sprint("revision ", deleted))))
	b.expectRestores(before, before.byTime())
}

func expectEveryPointRestored(b *backingUp, size int) {
	// The first snapshot has history, a lease and users. The rest comes in segments.
	c := b.setup.start(b.newest(), withAuth)
	storeHistory(b.fixture)
	addAlice(b.fixture)
	for _, m := range c.Members() {
		m.Flags = b.flags()
	}
	b.members.restart(b.leaderLast()...)
	b.awaitUploaded()

	b.changeAccounts("first")
	first := b.mark()
	b.changeAccounts("second")
	got(b.client().UserDelete(b.ctx(), "first"))
	got(b.client().Compact(b.ctx(), b.kv.putMany("/app/many/", 200, "again")))
	second := b.mark()
	got(b.client().Delete(b.ctx(), "/app/many/", clientv3.WithPrefix()))
	got(b.client().Revoke(b.ctx(), clientv3.LeaseID(got(b.client().Get(b.ctx(), "/leased/first")).Kvs[0].Lease)))
	got(b.client().RoleDelete(b.ctx(), "second"))
	end := b.mark()

	expect := func(want moment, point ...string) {
		b.onRestored(point, func() {
			b.expectAt(want)
			alice := dialAsAlice(b.fixture, b.cluster.Members()[0])
			lease := clientv3.LeaseID(got(alice.Get(b.ctx(), "/app/leased")).Kvs[0].Lease)
			gomega.Expect(got(alice.TimeToLive(b.ctx(), lease)).GrantedTTL).To(gomega.BeEquivalentTo(longTTL))
			gomega.Expect(errorOf(alice.Put(b.ctx(), "/other", ""))).To(gomega.MatchError(gomega.ContainSubstring("permission denied")))
		}, withAuth, withSize(size))
	}
	expect(end)
	expect(first, first.byRevision())
	expect(second, second.byTime())
	b.expectRestoreRefused(append(b.keyFlags(), toRevision(end.Revision+1)), "outside", fmt.Sprint("to ", end.Revision))
	b.expectRestoreRefused(append(b.keyFlags(), toTime(end.time.Add(-time.Hour))), "outside")
}

func expectPointsWithinSegment(b *backingUp) {
	b.startSingle()
	b.breakStore()
	var moments []moment
	for i := range 3 {
		b.changeAccounts(fmt.Sprint("user", i))
		b.kv.put("key", fmt.Sprint(i))
		moments = append(moments, b.observe())
	}
	b.kv.put("key", "last")
	b.mendStore()
	b.awaitUploaded()
	for _, m := range moments {
		b.expectRestores(m, m.byRevision())
		b.expectRestores(m, m.byTime())
	}
}

func expectLostDisksRestored(b *backingUp) {
	c := b.start()
	b.load.start(lastingLoad)
	b.changeAccounts("user")
	b.awaitUploaded()
	b.load.awaitTraffic()
	promised := b.awaitUploaded().Newest.Revision
	hash := hashAt(b.fixture, b.leader(), promised)
	seen := b.kv.put("key", "perhaps lost")
	c.Kill()
	b.load.Close()
	b.load.Load = nil

	b.restoreCluster(nil)
	for _, m := range c.Members() {
		gomega.Expect(hashAt(b.fixture, m, promised)).To(gomega.Equal(hash))
	}
	gomega.Expect(b.kv.put("key", "new")).To(gomega.BeNumerically(">", seen+1000))
	got(b.client().UserGet(b.ctx(), "user"))
	end := b.mark()
	gomega.Expect(b.list()).To(gomega.HaveLen(2))
	succeeds(b.verify())

	ginkgo.By("losing them again")
	c.Kill()
	b.restoreCluster(nil)
	gomega.Expect(hashAt(b.fixture, c.Members()[0], promised)).To(gomega.Equal(hash))
	b.check.expectRecovered(end.View)
}

// fileBytes is the size of records at which a segment ends.
const fileBytes = 16 << 20

func expectLargeSegments(b *backingUp) {
	const valueSize, keySize = 1 << 20, 800
	m := b.startSingle()
	b.breakStore()
	var middle moment
	for i := range 2*fileBytes/valueSize + 2 {
		if b.kv.put("large", incompressible(valueSize+i)); i == fileBytes/valueSize+2 {
			middle = b.observe()
		}
	}
	prefix := "/long/" + strings.Repeat("k", keySize)
	b.kv.putMany(prefix, fileBytes/keySize+2000, "")
	before := len(b.files(segmentFiles))
	b.mendStore()
	full := b.mark()
	gomega.Expect(len(b.files(segmentFiles))).To(gomega.BeNumerically(">=", before+4))

	ginkgo.By("killing the member between the two segments of one delete")
	b.breakStore()
	got(b.client().Delete(b.ctx(), prefix, clientv3.WithPrefix()))
	b.awaitProblem(breakReason)
	before = len(b.files(segmentFiles))
	must(m.Arm(cluster.BackupSegment))
	b.mendStore()
	b.members.awaitFailpoint(m)
	gomega.Expect(b.files(segmentFiles)).To(gomega.HaveLen(before + 1))
	b.expectRestores(full)

	b.members.restart(m)
	b.finishUnbroken()
	b.expectRestores(middle, middle.byRevision())
	b.expectRestores(middle, middle.byTime())
}

func expectFileServedByEtcd(b *backingUp) {
	b.startSingle(withAuth)
	compacted := storeHistory(b.fixture)
	addAlice(b.fixture)
	want := b.mark()
	got(b.client().Delete(b.ctx(), "/app/", clientv3.WithPrefix()))
	b.awaitUploaded()
	file := filepath.Join(b.dir, "snapshot.db")
	succeeds(b.rung(append([]string{"snapshot", "restore", b.url, want.byRevision(), "--to-file=" + file}, b.keyFlags()...)...))

	etcd := b.setup.createSingle(withAuth)
	etcd.Install(cluster.Settings{Binary: got(b.EtcdBinaries.Release(slices.MaxFunc(b.EtcdBinaries.Releases(), cluster.Release.Compare)))})
	b.backups.restoreWithEtcdutl(etcd, file)
	must(b.cluster.Start(b.ctx()))
	b.check.expectContents(want.View)
	gomega.Expect(b.observe().accounts).To(gomega.Equal(want.accounts))
	gomega.Expect(got(dialAsAlice(b.fixture, etcd).Get(b.ctx(), "/app/deleted", clientv3.WithRev(compacted))).Kvs).To(gomega.HaveLen(1))
}
