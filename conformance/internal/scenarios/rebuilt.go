package scenarios

import (
	"fmt"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// rebuiltStateSpecs check that what a member loads and replays at its start is
// what it had, and what the others have.
func (s *suite) rebuiltStateSpecs() {
	s.lastWriteSpec()
	s.lastRevisionSpecs()
	for _, p := range s.pairs() {
		if p.quick {
			s.replayedPutSpec(p)
			s.leaseTimeSpec(p)
			s.compactingRollSpecs(p)
		}
	}
}

// lastWriteSpec ends the log with each kind of entry that changes no key. Such
// an entry is applied twice if its index is not stored with its effect.
func (s *suite) lastWriteSpec() {
	s.spec("applies the last entry once, whatever its kind, through a stop and a kill", tags(Etcd), func(f *fixture) {
		c := f.setup.start(s.newest(), withAuth)
		addAlice(f)
		f.kv.put("key", "value")
		var lease clientv3.LeaseID
		for _, last := range []struct {
			kind  string
			write func(root *clientv3.Client)
		}{
			{"a role's new permission", func(root *clientv3.Client) {
				got(root.RoleGrantPermission(f.ctx(), "app", "/more", "", clientv3.PermissionType(clientv3.PermRead)))
			}},
			{"a user's new role", func(root *clientv3.Client) { got(root.UserGrantRole(f.ctx(), cluster.RootUser, "app")) }},
			{"a denied put", func(*clientv3.Client) {
				gomega.Expect(errorOf(dialAsAlice(f, f.leader()).Put(f.ctx(), "key", ""))).To(gomega.MatchError(rpctypes.ErrPermissionDenied))
			}},
			{"a new password", func(root *clientv3.Client) { got(root.UserChangePassword(f.ctx(), "alice", "another")) }},
			{"a lease's grant", func(root *clientv3.Client) { lease = got(root.Grant(f.ctx(), 3600)).ID }},
			{"a lease's revocation", func(root *clientv3.Client) { got(root.Revoke(f.ctx(), lease)) }},
			{"a compaction", func(root *clientv3.Client) {
				got(root.Compact(f.ctx(), f.kv.put("key", "again"), clientv3.WithCompactPhysical()))
			}},
		} {
			ginkgo.By("ending the log with " + last.kind)
			root := got(f.leader().Client(f.ctx()))
			last.write(root)
			want := got(root.AuthStatus(f.ctx())).AuthRevision
			followers := f.leaderLast()[:2]
			f.members.restart(followers[0])
			followers[1].Kill()
			f.members.restart(followers[1])
			for _, m := range c.Members() {
				gomega.Expect(got(got(m.Client(f.ctx())).AuthStatus(f.ctx())).AuthRevision).To(gomega.Equal(want), "member %s", m)
			}
			f.check.finish()
		}
	})
}

func (s *suite) replayedPutSpec(p pair) {
	text := fmt.Sprintf("counts each put once after elections and rolls between %s and %s", p.older, p.newer)
	s.spec(text, tags(p.up(), p.down(), when(p.adjacent, Etcd)), func(f *fixture) {
		const puts = 7
		c := f.setup.start(p.older)
		f.versions.roll(p.newer)
		for _, m := range f.leaderLast() {
			f.members.moveLeader(m)
		}
		f.versions.downgrade(p.older)
		f.versions.roll(p.newer)
		for range puts {
			f.kv.put("key", "value")
		}
		members := f.leaderLast()
		f.members.restart(members[0])
		members[1].Kill()
		f.members.restart(members[1])
		c.Kill()
		must(c.Start(f.ctx()))
		for _, m := range members {
			gomega.Expect(got(f.kv.readFrom(m, "key")).Kvs[0].Version).To(gomega.BeEquivalentTo(puts), "member %s", m)
		}
		f.check.finish()
	})
}

// lastRevisionSpecs compact away the only row that held the newest revision.
func (s *suite) lastRevisionSpecs() {
	endWithDelete := func(f *fixture) (revision int64) {
		f.kv.putMany("doomed/", 1500, "value")
		return got(f.client().Delete(f.ctx(), "doomed/", clientv3.WithPrefix())).Header.Revision
	}
	expectNextAfter := func(f *fixture, revision int64) {
		gomega.Expect(f.kv.put("next", "value")).To(gomega.Equal(revision + 1))
		for _, m := range f.cluster.Members() {
			gomega.Expect(got(f.kv.readFrom(m, "next")).Kvs[0].ModRevision).To(gomega.Equal(revision+1), "member %s", m)
			gomega.Expect(errorOf(f.kv.readFrom(m, "next", clientv3.WithRev(revision-1)))).To(gomega.MatchError(rpctypes.ErrCompacted))
		}
		f.check.finish()
	}

	s.spec("keeps the revision of a last delete through a kill during its compaction", tags(Quick), func(f *fixture) {
		f.setup.start(s.newest())
		revision := endWithDelete(f)
		members := f.leaderLast()
		must(members[0].Arm(cluster.CompactionBatch))
		got(got(members[2].Client(f.ctx())).Compact(f.ctx(), revision, clientv3.WithCompactPhysical()))
		gomega.Expect(members[0].AwaitExit(f.ctx())).Error().NotTo(gomega.HaveOccurred())
		gomega.Expect(members[0].Tripped()).To(gomega.BeTrue())
		f.cluster.Kill()
		must(f.cluster.Start(f.ctx()))
		expectNextAfter(f, revision)
	})

	s.spec("keeps the revision of a compacted last delete through a kill, a join and a restore", tags(Etcd), func(f *fixture) {
		c := f.setup.start(s.newest(), withShortLog())
		revision := endWithDelete(f)
		got(f.client().Compact(f.ctx(), revision))
		c.Kill()
		must(c.Start(f.ctx()))
		got(c.Join(f.ctx(), f.settings(s.newest()), cluster.Voter))
		backup := f.backups.save()
		expectNextAfter(f, revision)

		c.Kill()
		f.setup.createSingle()
		f.backups.restoreAll(backup, exactRevisions)
		expectNextAfter(f, revision)
	})
}

// leaseTimeSpec is not for etcd, which has no flag for the checkpoint interval.
func (s *suite) leaseTimeSpec(p pair) {
	text := fmt.Sprintf("expires a lease, and never early, while leaders restart from %s to %s and back", p.older, p.newer)
	s.spec(text, tags(p.up(), p.down()), func(f *fixture) {
		const short, long = 8, 3600
		c := f.setup.start(p.older, withFlags("--lease-checkpoint-interval=250ms"))
		grant := func(key string, ttl int64) clientv3.LeaseID {
			id := got(f.client().Grant(f.ctx(), ttl)).ID
			f.kv.put(key, "value", clientv3.WithLease(id))
			return id
		}
		timeLeft := func(id clientv3.LeaseID) int64 { return got(f.client().TimeToLive(f.ctx(), id)).TTL }

		began := time.Now()
		idle, renewed := grant("idle", long), grant("renewed", long)
		grant("short", short)
		expired := func() bool {
			gone := got(f.client().Get(f.ctx(), "short")).Count == 0
			gomega.Expect(gone && time.Since(began) < short*time.Second).To(gomega.BeFalse(), "the lease expired early")
			return gone
		}
		f.eventually(func() int64 { return timeLeft(renewed) }).Should(gomega.BeNumerically("<=", long-5))
		renewal := time.Now()
		got(f.client().KeepAliveOnce(f.ctx(), renewed))

		expectNoTimeLost := func() {
			expired()
			// A time to live is rounded down.
			gomega.Expect(timeLeft(idle)).To(gomega.BeNumerically(">=", long-1-time.Since(began).Seconds()))
			gomega.Expect(timeLeft(renewed)).To(gomega.BeNumerically(">=", long-1-time.Since(renewal).Seconds()))
		}
		for _, m := range c.Members() {
			f.members.moveLeader(m)
			f.members.replace(p.newer, m)
			expectNoTimeLost()
		}
		f.versions.awaitSettled(p.newer)

		ginkgo.By("passing a checkpoint, and restarting all")
		passed := timeLeft(idle) - 4
		f.eventually(func() int64 { expired(); return timeLeft(idle) }).Should(gomega.BeNumerically("<=", passed))
		c.Kill()
		must(c.Start(f.ctx()))
		gomega.Expect(timeLeft(idle)).To(gomega.BeNumerically("<", long-1), "the lease started again from its full time")
		expectNoTimeLost()

		f.versions.downgrade(p.older)
		expectNoTimeLost()
		f.eventually(expired).Should(gomega.BeTrue())
		f.check.finish()
	})
}

func (s *suite) compactingRollSpecs(p pair) {
	rollWhileCompacting := func(f *fixture, options ...option) {
		c := f.setup.start(p.older, append(options, withFlags(
			"--feature-gates=InitialCorruptCheck=true,CompactHashCheck=true",
			"--corrupt-check-time=200ms", "--compact-hash-check-time=200ms"))...)
		f.load.start(load.Config{Watchers: load.None})
		churn := func(options ...clientv3.CompactOption) {
			revision := f.kv.putMany("churn/", 4096, strings.Repeat("compressible ", 20))
			got(f.client().Compact(f.ctx(), revision, options...))
		}
		roll := func(to cluster.Release) {
			for _, m := range f.leaderLast() {
				churn()
				f.members.replace(to, m)
			}
			f.versions.awaitSettled(to)
		}
		churn()
		roll(p.newer)
		churn()
		f.versions.enableDowngrade(p.older)
		roll(p.older)
		churn(clientv3.WithCompactPhysical())
		f.check.finish()
		gomega.Expect(got(f.client().AlarmList(f.ctx())).Alarms).To(gomega.BeEmpty())
		for _, m := range c.Members() {
			gomega.Expect(m.Log()).NotTo(gomega.ContainSubstring("data differs"))
		}
	}
	text := fmt.Sprintf("raises no corruption alarm when compacting from %s to %s and back", p.older, p.newer)
	s.spec(text, tags(p.up(), p.down(), when(p.adjacent, Etcd)), func(f *fixture) { rollWhileCompacting(f) })
	if s.OtherBackend != "" {
		s.spec(text+", with mixed backends", tags(p.up(), p.down(), "mixed-backends"), func(f *fixture) {
			rollWhileCompacting(f, withSecondBackend(s.OtherBackend))
		})
	}
}
