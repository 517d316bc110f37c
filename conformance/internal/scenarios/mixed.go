package scenarios

import (
	"context"
	"fmt"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// withBusyJobs makes every background job run many times in a second.
func withBusyJobs() option {
	return withFlags(append([]string{
		"--lease-checkpoint-interval=20ms", "--auto-compaction-retention=100ms", "--corrupt-check-time=50ms",
		"--watch-progress-notify-interval=100ms",
	}, compactionCheck...)...)
}

// mixedSpecs check that an entry means the same to every release.
func (s *suite) mixedSpecs() {
	for _, p := range s.pairs() {
		text := fmt.Sprintf("%s and %s permit, deny and expire alike under a leader of each", p.older, p.newer)
		s.spec(text, tags(p.up(), when(p.widest, Quick)), func(f *fixture) {
			members := f.setup.start(p.older, withAuth, withEagerCheckpoints()).Members()
			f.members.replace(p.newer, members[1])
			addGuest(f)
			for _, leader := range members[:2] {
				f.members.moveLeader(leader)
				for _, m := range members {
					writeAsGuest(f, m)
					f.kv.leaseWithoutRenewal("expiring/"+leader.Name+m.Name, 1)
				}
				f.eventually(func() int { return f.kv.count("expiring/") }).Should(gomega.BeZero())
			}
			expectSameEvents(f)
			f.versions.expectClusterAt(p.older)
			f.check.finish()
		})

		text = fmt.Sprintf("a leader on %s runs every background job at %s, and can be rolled back", p.newer, p.older)
		s.spec(text, tags(p.up()), func(f *fixture) {
			members := f.setup.start(p.older, withBusyJobs()).Members()
			upgraded := members[0]
			f.members.replace(p.newer, upgraded)
			f.members.moveLeader(upgraded)
			f.kv.leaseWithoutRenewal("leased", longTTL)
			f.kv.fill(10)
			awaitBackgroundJobs(f)
			for _, m := range members {
				expectCalls(f, m, p.older)
			}
			awaitStoredForms(f, p.older)

			upgraded.Kill()
			f.members.replace(p.older, upgraded)
			f.members.moveLeader(upgraded)
			awaitBackgroundJobs(f)
			gomega.Expect(alarms(f)).To(gomega.BeEmpty())
			f.check.finish()
		})
	}

	s.spec("background jobs that straddle changes of version mean the same everywhere", nil, func(f *fixture) {
		f.setup.startLoaded(s.newest(), withBusyJobs())
		for i := range 20 {
			f.kv.leaseWithoutRenewal(fmt.Sprint("leased/", i), longTTL)
		}
		for _, release := range s.releases[:len(s.releases)-1] {
			succeeds(f.ctl.run("downgrade", string(release)))
			f.load.awaitTraffic()
			succeeds(f.ctl.run("downgrade", "--cancel"))
			f.admin.awaitIdle(s.newest())
			f.load.awaitTraffic()
		}
		f.versions.downgrade(s.oldest())
		awaitBackgroundJobs(f)
		gomega.Expect(alarms(f)).To(gomega.BeEmpty())
		gomega.Expect(f.kv.count("leased/")).To(gomega.Equal(20))
		f.check.finish()
	})
}

// awaitBackgroundJobs waits until a lease has expired and that deletion has been
// compacted, which takes many turns of every job of withBusyJobs.
func awaitBackgroundJobs(f *fixture) {
	ginkgo.GinkgoHelper()
	f.kv.leaseWithoutRenewal("expiring", 1)
	f.eventually(func() int { return f.kv.count("expiring") }).Should(gomega.BeZero())
	revision := got(f.client().Get(f.ctx(), "expiring")).Header.Revision
	f.eventually(func() error {
		_, err := f.client().Get(f.ctx(), "expiring", clientv3.WithRev(revision-1))
		return err
	}).Should(gomega.MatchError(rpctypes.ErrCompacted))
}

// guest is a user, and its password and role, that may use only "open/".
const guest = "guest"

func addGuest(f *fixture) {
	ginkgo.GinkgoHelper()
	root := f.client()
	got(root.RoleAdd(f.ctx(), guest))
	got(root.RoleGrantPermission(f.ctx(), guest, "open/", clientv3.GetPrefixRangeEnd("open/"), clientv3.PermissionType(clientv3.PermReadWrite)))
	got(root.UserAdd(f.ctx(), guest, guest))
	got(root.UserGrantRole(f.ctx(), guest, guest))
}

// writeAsGuest sends one member writes that the guest may make, and others
// that are denied in each of the ways in which a write can reach a key.
func writeAsGuest(f *fixture, m *cluster.Member) {
	ginkgo.GinkgoHelper()
	config := m.ClientConfig()
	config.Username, config.Password, config.Context = guest, guest, f.ctx()
	client := got(clientv3.New(config))
	defer func() { _ = client.Close() }()
	closedLease := f.kv.leaseWithoutRenewal("closed/leased/"+m.Name, longTTL)
	denied := gomega.MatchError(rpctypes.ErrPermissionDenied)

	got(client.Put(f.ctx(), "open/"+m.Name, "permitted"))
	gomega.Expect(client.Put(f.ctx(), "closed/key", "")).Error().To(denied)
	gomega.Expect(client.Delete(f.ctx(), "closed/", clientv3.WithPrefix())).Error().To(denied)
	gomega.Expect(client.Txn(f.ctx()).Then(clientv3.OpPut("open/half", ""), clientv3.OpPut("closed/half", "")).Commit()).Error().To(denied)
	gomega.Expect(client.Put(f.ctx(), "open/attached", "", clientv3.WithLease(closedLease))).Error().To(denied)
	gomega.Expect(client.Revoke(f.ctx(), closedLease)).Error().To(denied)
	got(client.Delete(f.ctx(), "open/"+m.Name))
	gomega.Expect(f.kv.count("open/")).To(gomega.BeZero())
}

// expectSameEvents checks that every member tells one history, with each key
// appearing and vanishing at the same revision.
func expectSameEvents(f *fixture) {
	ginkgo.GinkgoHelper()
	last := got(f.client().Put(f.ctx(), "last", "")).Header.Revision
	eventsOn := func(m *cluster.Member) (events []string) {
		ctx, cancel := context.WithCancel(f.ctx())
		defer cancel()
		for response := range got(m.Client(ctx)).Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(1)) {
			must(response.Err())
			for _, e := range response.Events {
				if e.Kv.ModRevision == last {
					return events
				}
				events = append(events, fmt.Sprintf("%d %s %s", e.Kv.ModRevision, e.Type, e.Kv.Key))
			}
		}
		ginkgo.Fail(fmt.Sprintf("the watch on %s ended before revision %d", m, last))
		return nil
	}
	members := f.cluster.Running()
	first := eventsOn(members[0])
	for _, m := range members[1:] {
		gomega.Expect(eventsOn(m)).To(gomega.Equal(first), "member %s", m)
	}
}
