package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/check"
	"github.com/rungkv/rung/conformance/cluster"
	"github.com/rungkv/rung/conformance/load"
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
	s.earlierLogSpecs()
}

// lastWriteSpec ends the log with each kind of entry that changes no key. Such
// an entry is applied twice if its index is not stored with its effect.
func (s *suite) lastWriteSpec() {
	s.spec("applies the last entry once, whatever its kind, through a stop and a kill", tags(Etcd), func(w *world) {
		c := w.start(s.newest(), withAuth)
		w.addAlice()
		w.store("key", "value")
		var lease clientv3.LeaseID
		for _, last := range []struct {
			kind  string
			write func(root *clientv3.Client)
		}{
			{"a role's new permission", func(root *clientv3.Client) {
				got(root.RoleGrantPermission(w.step(), "app", "/more", "", clientv3.PermissionType(clientv3.PermRead)))
			}},
			{"a user's new role", func(root *clientv3.Client) { got(root.UserGrantRole(w.step(), cluster.RootUser, "app")) }},
			{"a denied put", func(*clientv3.Client) {
				gomega.Expect(errorOf(w.dialAsAlice(w.leader()).Put(w.step(), "key", ""))).To(gomega.MatchError(rpctypes.ErrPermissionDenied))
			}},
			{"a new password", func(root *clientv3.Client) { got(root.UserChangePassword(w.step(), "alice", "another")) }},
			{"a lease's grant", func(root *clientv3.Client) { lease = got(root.Grant(w.step(), 3600)).ID }},
			{"a lease's revocation", func(root *clientv3.Client) { got(root.Revoke(w.step(), lease)) }},
			{"a compaction", func(root *clientv3.Client) {
				got(root.Compact(w.step(), w.store("key", "again"), clientv3.WithCompactPhysical()))
			}},
		} {
			ginkgo.By("ending the log with " + last.kind)
			root := got(w.leader().Client(w.step()))
			last.write(root)
			want := got(root.AuthStatus(w.step())).AuthRevision
			followers := w.leaderLast()[:2]
			w.restart(followers[0])
			followers[1].Kill()
			w.restart(followers[1])
			for _, m := range c.Members() {
				gomega.Expect(got(got(m.Client(w.step())).AuthStatus(w.step())).AuthRevision).To(gomega.Equal(want), "member %s", m)
			}
			w.finish()
		}
	})
}

func (s *suite) replayedPutSpec(p pair) {
	text := fmt.Sprintf("counts each put once after elections and rolls between %s and %s", p.older, p.newer)
	s.spec(text, tags(p.up(), p.down(), when(p.adjacent, Etcd)), func(w *world) {
		const puts = 7
		c := w.start(p.older)
		w.roll(p.newer)
		for _, m := range w.leaderLast() {
			w.moveLeader(m)
		}
		w.downgrade(p.older)
		w.roll(p.newer)
		for range puts {
			w.store("key", "value")
		}
		members := w.leaderLast()
		w.restart(members[0])
		members[1].Kill()
		w.restart(members[1])
		c.Kill()
		must(c.Start(w.step()))
		for _, m := range members {
			gomega.Expect(got(w.readFrom(m, "key")).Kvs[0].Version).To(gomega.BeEquivalentTo(puts), "member %s", m)
		}
		w.finish()
	})
}

// lastRevisionSpecs compact away the only row that held the newest revision.
func (s *suite) lastRevisionSpecs() {
	endWithDelete := func(w *world) (revision int64) {
		w.storeMany("doomed/", 1500, "value")
		return got(w.client().Delete(w.step(), "doomed/", clientv3.WithPrefix())).Header.Revision
	}
	expectNextAfter := func(w *world, revision int64) {
		gomega.Expect(w.store("next", "value")).To(gomega.Equal(revision + 1))
		for _, m := range w.cluster.Members() {
			gomega.Expect(got(w.readFrom(m, "next")).Kvs[0].ModRevision).To(gomega.Equal(revision+1), "member %s", m)
			gomega.Expect(errorOf(w.readFrom(m, "next", clientv3.WithRev(revision-1)))).To(gomega.MatchError(rpctypes.ErrCompacted))
		}
		w.finish()
	}

	s.spec("keeps the revision of a last delete through a kill during its compaction", tags(Quick), func(w *world) {
		w.start(s.newest())
		revision := endWithDelete(w)
		members := w.leaderLast()
		must(members[0].Arm(cluster.CompactionBatch))
		got(got(members[2].Client(w.step())).Compact(w.step(), revision, clientv3.WithCompactPhysical()))
		gomega.Expect(members[0].AwaitExit(w.step())).Error().NotTo(gomega.HaveOccurred())
		gomega.Expect(members[0].Tripped()).To(gomega.BeTrue())
		w.cluster.Kill()
		must(w.cluster.Start(w.step()))
		expectNextAfter(w, revision)
	})

	s.spec("keeps the revision of a compacted last delete through a kill, a join and a restore", tags(Etcd), func(w *world) {
		c := w.start(s.newest(), withShortLog())
		revision := endWithDelete(w)
		got(w.client().Compact(w.step(), revision))
		c.Kill()
		must(c.Start(w.step()))
		got(c.Join(w.step(), w.settings(s.newest()), cluster.Voter))
		backup := w.saveBackup()
		expectNextAfter(w, revision)

		c.Kill()
		w.createSingle()
		w.restoreAll(backup)
		expectNextAfter(w, revision)
	})
}

// leaseTimeSpec is not for etcd, which has no flag for the checkpoint interval.
func (s *suite) leaseTimeSpec(p pair) {
	text := fmt.Sprintf("expires a lease, and never early, while leaders restart from %s to %s and back", p.older, p.newer)
	s.spec(text, tags(p.up(), p.down()), func(w *world) {
		const short, long = 8, 3600
		c := w.start(p.older, withFlags("--lease-checkpoint-interval=250ms"))
		grant := func(key string, ttl int64) clientv3.LeaseID {
			id := got(w.client().Grant(w.step(), ttl)).ID
			w.store(key, "value", clientv3.WithLease(id))
			return id
		}
		timeLeft := func(id clientv3.LeaseID) int64 { return got(w.client().TimeToLive(w.step(), id)).TTL }

		began := time.Now()
		idle, renewed := grant("idle", long), grant("renewed", long)
		grant("short", short)
		expired := func() bool {
			gone := got(w.client().Get(w.step(), "short")).Count == 0
			gomega.Expect(gone && time.Since(began) < short*time.Second).To(gomega.BeFalse(), "the lease expired early")
			return gone
		}
		w.eventually(func() int64 { return timeLeft(renewed) }).Should(gomega.BeNumerically("<=", long-5))
		renewal := time.Now()
		got(w.client().KeepAliveOnce(w.step(), renewed))

		expectNoTimeLost := func() {
			expired()
			// A time to live is rounded down.
			gomega.Expect(timeLeft(idle)).To(gomega.BeNumerically(">=", long-1-time.Since(began).Seconds()))
			gomega.Expect(timeLeft(renewed)).To(gomega.BeNumerically(">=", long-1-time.Since(renewal).Seconds()))
		}
		for _, m := range c.Members() {
			w.moveLeader(m)
			w.replace(p.newer, m)
			expectNoTimeLost()
		}
		w.awaitSettled(p.newer)

		ginkgo.By("passing a checkpoint, and restarting all")
		passed := timeLeft(idle) - 4
		w.eventually(func() int64 { expired(); return timeLeft(idle) }).Should(gomega.BeNumerically("<=", passed))
		c.Kill()
		must(c.Start(w.step()))
		gomega.Expect(timeLeft(idle)).To(gomega.BeNumerically("<", long-1), "the lease started again from its full time")
		expectNoTimeLost()

		w.downgrade(p.older)
		expectNoTimeLost()
		w.eventually(expired).Should(gomega.BeTrue())
		w.finish()
	})
}

func (s *suite) compactingRollSpecs(p pair) {
	rollWhileCompacting := func(w *world, options ...option) {
		c := w.start(p.older, append(options, withFlags(
			"--feature-gates=InitialCorruptCheck=true,CompactHashCheck=true",
			"--corrupt-check-time=200ms", "--compact-hash-check-time=200ms"))...)
		w.startLoad(load.Config{Watchers: load.None})
		churn := func(options ...clientv3.CompactOption) {
			revision := w.storeMany("churn/", 4096, strings.Repeat("compressible ", 20))
			got(w.client().Compact(w.step(), revision, options...))
		}
		roll := func(to cluster.Release) {
			for _, m := range w.leaderLast() {
				churn()
				w.replace(to, m)
			}
			w.awaitSettled(to)
		}
		churn()
		roll(p.newer)
		churn()
		w.enableDowngrade(p.older)
		roll(p.older)
		churn(clientv3.WithCompactPhysical())
		w.finish()
		gomega.Expect(got(w.client().AlarmList(w.step())).Alarms).To(gomega.BeEmpty())
		for _, m := range c.Members() {
			gomega.Expect(m.Log()).NotTo(gomega.ContainSubstring("data differs"))
		}
	}
	text := fmt.Sprintf("raises no corruption alarm when compacting from %s to %s and back", p.older, p.newer)
	s.spec(text, tags(p.up(), p.down(), when(p.adjacent, Etcd)), func(w *world) { rollWhileCompacting(w) })
	if s.OtherBackend != "" {
		s.spec(text+", with mixed backends", tags(p.up(), p.down(), "mixed-backends"), func(w *world) {
			rollWhileCompacting(w, withSecondBackend(s.OtherBackend))
		})
	}
}

// earlierLogSpecs make each build replay a log that the other never cut.
func (s *suite) earlierLogSpecs() {
	if s.Earlier == "" {
		return
	}
	for _, release := range s.Earlier.Releases() {
		if !slices.Contains(s.releases, release) {
			continue
		}
		s.spec(fmt.Sprintf("opens what the earlier build of %s left when killed, and the reverse", release), tags("earlier"), func(w *world) {
			earlier := got(s.Earlier.Release(release))
			c := w.start(release, withAuth, withFlags("--snapshot-count=1000000"), func(c *cluster.Config) {
				for i := range c.Members {
					c.Members[i].Binary = earlier
				}
			})
			w.addAlice()
			for _, next := range []cluster.Binary{w.binary(release), earlier} {
				w.storeHistory()
				w.finish()
				want := got(check.Observe(w.step(), c.Members()[0]))
				c.Kill()
				for _, m := range c.Members() {
					m.Binary = next
				}
				must(c.Start(w.step()))
				w.expectContents(want)
				gomega.Expect(check.Observe(w.step(), c.Members()[0])).To(gomega.Equal(want))
				got(w.dialAsAlice(w.leader()).Get(w.step(), "/app/leased"))
			}
		})
	}
}
