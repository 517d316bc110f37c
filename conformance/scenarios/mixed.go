package scenarios

import (
	"context"
	"fmt"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/cluster"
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
		s.spec(text, tags(p.up(), when(p.widest, Quick)), func(w *world) {
			members := w.start(p.older, withAuth, withEagerCheckpoints()).Members()
			w.replace(p.newer, members[1])
			w.addGuest()
			for _, leader := range members[:2] {
				w.moveLeader(leader)
				for _, m := range members {
					w.writeAsGuest(m)
					w.neglectLease("expiring/"+leader.Name+m.Name, 1)
				}
				w.eventually(func() int { return w.count("expiring/") }).Should(gomega.BeZero())
			}
			w.expectSameEvents()
			w.expectClusterAt(p.older)
			w.finish()
		})

		text = fmt.Sprintf("a leader on %s runs every background job at %s, and can be rolled back", p.newer, p.older)
		s.spec(text, tags(p.up()), func(w *world) {
			members := w.start(p.older, withBusyJobs()).Members()
			upgraded := members[0]
			w.replace(p.newer, upgraded)
			w.moveLeader(upgraded)
			w.neglectLease("leased", longTTL)
			w.fill(10)
			w.idlePastJobs()
			for _, m := range members {
				w.expectCalls(m, p.older)
			}
			w.awaitStoredForms(p.older)

			upgraded.Kill()
			w.replace(p.older, upgraded)
			w.moveLeader(upgraded)
			w.idlePastJobs()
			gomega.Expect(w.alarms()).To(gomega.BeEmpty())
			w.finish()
		})
	}

	s.spec("background jobs that straddle changes of version mean the same everywhere", nil, func(w *world) {
		w.startLoaded(s.newest(), withBusyJobs())
		for i := range 20 {
			w.neglectLease(fmt.Sprint("leased/", i), longTTL)
		}
		for _, release := range s.releases[:len(s.releases)-1] {
			succeeds(w.ctl("downgrade", string(release)))
			w.traffic()
			succeeds(w.ctl("downgrade", "--cancel"))
			w.awaitRest(s.newest())
			w.traffic()
		}
		w.downgrade(s.oldest())
		w.idlePastJobs()
		gomega.Expect(w.alarms()).To(gomega.BeEmpty())
		gomega.Expect(w.count("leased/")).To(gomega.Equal(20))
		w.finish()
	})
}

// idlePastJobs waits until a lease has expired and that deletion has been
// compacted, which takes many turns of every job of withBusyJobs.
func (w *world) idlePastJobs() {
	ginkgo.GinkgoHelper()
	w.neglectLease("expiring", 1)
	w.eventually(func() int { return w.count("expiring") }).Should(gomega.BeZero())
	revision := got(w.client().Get(w.step(), "expiring")).Header.Revision
	w.eventually(func() error {
		_, err := w.client().Get(w.step(), "expiring", clientv3.WithRev(revision-1))
		return err
	}).Should(gomega.MatchError(rpctypes.ErrCompacted))
}

// guest is a user, and its password and role, that may use only "open/".
const guest = "guest"

func (w *world) addGuest() {
	ginkgo.GinkgoHelper()
	root := w.client()
	got(root.RoleAdd(w.step(), guest))
	got(root.RoleGrantPermission(w.step(), guest, "open/", clientv3.GetPrefixRangeEnd("open/"), clientv3.PermissionType(clientv3.PermReadWrite)))
	got(root.UserAdd(w.step(), guest, guest))
	got(root.UserGrantRole(w.step(), guest, guest))
}

// writeAsGuest sends one member writes that the guest may make, and others
// that are denied in each of the ways in which a write can reach a key.
func (w *world) writeAsGuest(m *cluster.Member) {
	ginkgo.GinkgoHelper()
	config := m.ClientConfig()
	config.Username, config.Password, config.Context = guest, guest, w.step()
	client := got(clientv3.New(config))
	defer func() { _ = client.Close() }()
	closedLease := w.neglectLease("closed/leased/"+m.Name, longTTL)
	denied := gomega.MatchError(rpctypes.ErrPermissionDenied)

	got(client.Put(w.step(), "open/"+m.Name, "permitted"))
	gomega.Expect(client.Put(w.step(), "closed/key", "")).Error().To(denied)
	gomega.Expect(client.Delete(w.step(), "closed/", clientv3.WithPrefix())).Error().To(denied)
	gomega.Expect(client.Txn(w.step()).Then(clientv3.OpPut("open/half", ""), clientv3.OpPut("closed/half", "")).Commit()).Error().To(denied)
	gomega.Expect(client.Put(w.step(), "open/attached", "", clientv3.WithLease(closedLease))).Error().To(denied)
	gomega.Expect(client.Revoke(w.step(), closedLease)).Error().To(denied)
	got(client.Delete(w.step(), "open/"+m.Name))
	gomega.Expect(w.count("open/")).To(gomega.BeZero())
}

// expectSameEvents checks that every member tells one history, with each key
// appearing and vanishing at the same revision.
func (w *world) expectSameEvents() {
	ginkgo.GinkgoHelper()
	last := got(w.client().Put(w.step(), "last", "")).Header.Revision
	eventsOn := func(m *cluster.Member) (events []string) {
		ctx, cancel := context.WithCancel(w.step())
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
	members := w.cluster.Running()
	first := eventsOn(members[0])
	for _, m := range members[1:] {
		gomega.Expect(eventsOn(m)).To(gomega.Equal(first), "member %s", m)
	}
}
