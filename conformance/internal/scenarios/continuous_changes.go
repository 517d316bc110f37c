package scenarios

import (
	"fmt"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// continuousChangeSpecs require one timeline, whatever changes in the cluster.
func (s *suite) continuousChangeSpecs() {
	s.continuousSpec("keeps one timeline when the leader hands over, is killed and is frozen", nil, expectLeadersShareTimeline)
	s.continuousSpec("keeps one timeline under a leader that has caught up by a snapshot", nil, func(b *backingUp) {
		b.start(withShortLog())
		b.load.start(lastingLoad)
		away := b.leaderLast()[0]
		must(away.Stop(b.ctx()))
		b.changeAccounts("meanwhile")
		b.members.catchUpBySnapshot(away)
		b.members.moveLeader(away)
		b.finishUnbroken()
	})
	s.continuousSpec("keeps one timeline when a member is killed at each step of an upload", nil, func(b *backingUp) {
		m := b.setup.startSingle()
		b.changeAccounts("user")
		must(m.Stop(b.ctx()))
		m.Flags = b.flags()
		for _, step := range []cluster.Step{cluster.BackupTimeline, cluster.BackupSegment, cluster.BackupPart} {
			must(m.Arm(step))
			must(m.StartMayExit())
			b.members.awaitFailpoint(m)
			b.expectRestoreRefused(b.keyFlags(), "no ")
		}
		b.members.restart(m)
		b.finishUnbroken()
		gomega.Expect(b.files(partFiles)).To(gomega.HaveLen(1), "an unfinished snapshot is left")
	})
	s.continuousSpec("loses nothing to a compaction right after a write, even if the leader dies next", nil, expectCompactedWritesKept)
	if len(s.releases) > 1 {
		s.continuousSpec("keeps one timeline from the oldest release to the newest and back", nil, expectRollSharesTimeline)
	}

	origins := s.origins()
	if newest := origins[len(origins)-1]; newest != fromRung {
		inPlace := newest
		inPlace.inPlace = true
		origins = []origin{fromRung, newest, inPlace}
	}
	for _, from := range origins {
		text := "backs up a move, from its copy to its end"
		if from.inPlace {
			text = "backs up a replacement in place, from its copy to its end"
		}
		s.moveSpec(from, text, tags(Continuous), expectMoveBackedUp, withSize(1))
	}
}

func expectLeadersShareTimeline(b *backingUp) {
	c := b.start()
	b.load.start(lastingLoad)
	for _, m := range b.leaderLast() {
		b.changeAccounts("before-" + m.Name)
		b.members.moveLeader(m)
		b.awaitUploaded()
	}
	b.changeAccounts("before-the-kill")
	b.members.crashLeader()
	b.awaitUploaded()

	ginkgo.By("letting a frozen leader wake up after its successor has uploaded")
	b.changeAccounts("before-the-freeze")
	frozen := b.leader()
	frozen.Pause()
	successor := b.leader()
	revision := got(got(successor.Client(b.ctx())).Put(b.ctx(), "key", "")).Header.Revision
	b.eventually(func() float64 { return b.metric(successor, "newest_revision") }).Should(gomega.BeNumerically(">=", revision))
	frozen.Resume()
	must(c.AwaitReady(b.ctx()))
	b.load.awaitTraffic()
	b.finishUnbroken()
}

func expectCompactedWritesKept(b *backingUp) {
	b.start()
	b.await("the first upload", func(s *admin.BackupStatus) bool { return s.Newest.Revision > 0 })
	var revisions []int64
	write := func(options ...clientv3.CompactOption) {
		for range 2 {
			revisions = append(revisions, b.kv.put("key", fmt.Sprint(len(revisions))))
		}
		got(b.client().Compact(b.ctx(), revisions[len(revisions)-1], options...))
	}
	write()
	write(clientv3.WithCompactPhysical())
	write()
	b.members.crashLeader()
	b.finishUnbroken()
	for i := 0; i < len(revisions); i += 2 {
		b.onRestored([]string{toRevision(revisions[i])}, func() {
			gomega.Expect(got(b.client().Get(b.ctx(), "key")).Kvs).To(gomega.HaveExactElements(gomega.HaveField("Value", fmt.Append(nil, i))))
		})
	}
}

func expectRollSharesTimeline(b *backingUp) {
	b.setup.start(b.oldest(), b.withBackup)
	b.kv.fill(300)
	b.changeAccounts("oldest")
	first := b.mark()
	b.load.start(lastingLoad)
	b.versions.roll(b.newest())
	b.changeAccounts("newest")
	b.awaitUploaded()
	b.versions.downgrade(b.oldest())
	b.changeAccounts("oldest-again")
	b.check.finishPlanned()
	end := b.mark()
	gomega.Expect(b.list()).To(gomega.HaveLen(1))
	succeeds(b.verify())
	b.expectRestores(first, first.byTime())

	ginkgo.By("restoring with the oldest release")
	b.setup.create(b.oldest(), withSize(1))
	b.restoreCluster([]string{exactRevisions})
	b.expectAt(end)
}

func expectMoveBackedUp(m *moving) {
	b := newBackingUp(m.fixture)
	storeHistory(m.fixture)
	b.changeAccounts("source")
	m.startLoadOf(lastingLoad, m.source)
	if m.inPlace {
		// etcd would refuse the flags, and ignores these.
		for _, member := range m.source.Members() {
			member.Env = []string{"ETCD_BACKUP_TO=" + b.url, "ETCD_BACKUP_KEY_FILE=" + b.keyFile}
		}
	}
	m.follow(b.withBackup)
	m.moveClients(m.target)
	b.changeAccounts("following")
	following := m.kv.put("key", "following")
	b.await("the copy's upload", func(s *admin.BackupStatus) bool { return s.Newest.Revision >= following })
	m.step(admin.MoveCutover)
	m.kv.put("key", "trailing")
	m.step(admin.MoveBack)
	m.kv.put("key", "following again")
	m.step(admin.MoveCutover)
	m.step(admin.MoveFinalize)
	b.changeAccounts("owned")
	b.finishUnbroken()
	b.onRestored([]string{toRevision(following)}, func() {
		gomega.Expect(got(b.client().Get(b.ctx(), "key")).Kvs).To(gomega.HaveExactElements(gomega.HaveField("Value", []byte("following"))))
		gomega.Expect(got(b.client().UserList(b.ctx())).Users).To(gomega.ContainElement("source"))
	})
}
