package scenarios

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// Move labels the specs of a move from one cluster to another.
const Move = "move"

// noMember is an alarm's member ID that no member has.
const noMember = 0x1234

// sourceSpecs check what a move relies on in the cluster that it follows. They
// run on every release of etcd, and on Rung's newest.
func (s *suite) sourceSpecs() {
	releases := []cluster.Release{s.newest()}
	if s.Control {
		releases = s.Binaries.Releases()
	}
	for _, release := range releases {
		spec := func(text string, body func(*fixture, *cluster.Member), options ...option) {
			s.spec(fmt.Sprintf("%s %s", release, text), tags(Etcd, Move), func(f *fixture) {
				c := f.setup.create(release, append(options, withSize(1))...)
				must(c.Start(f.ctx()))
				body(f, c.Members()[0])
			})
		}
		spec("refuses only what adds data under NOSPACE", expectNoSpaceRules)
		spec("freezes its revision under CORRUPT, and still serves reads, watches and renewals", expectCorruptRules)
		spec("keeps CORRUPT through a restart, until every member ID is disarmed", expectLastingFence)
		spec("checks permissions under CORRUPT, and lets only root disarm it", expectGuardedFence, withAuth)
		spec("revokes a lease that ran out under CORRUPT as soon as it is disarmed", expectDeferredExpiry)
		spec("shows every revision whole and in order to a watch of all keys, and nothing else", expectGaplessWatch)
		spec("tells a watch where it has compacted", expectCompactionNotice)
		spec("cannot guard a transaction against being repeated after its key is deleted", expectWeakGuard)
		spec("keeps CORRUPT in force when NOSPACE comes and goes, unless it is etcd 3.5", func(f *fixture, _ *cluster.Member) {
			setAlarm(f, pb.AlarmRequest_ACTIVATE, pb.AlarmType_CORRUPT, noMember)
			setAlarm(f, pb.AlarmRequest_ACTIVATE, pb.AlarmType_NOSPACE, noMember)
			setAlarm(f, pb.AlarmRequest_DEACTIVATE, pb.AlarmType_NOSPACE, noMember)
			gomega.Expect(got(f.client().AlarmList(f.ctx())).Alarms).To(gomega.HaveLen(1))
			_, err := f.client().Put(f.ctx(), "key", "")
			gomega.Expect(err == nil).To(gomega.Equal(s.Control && release == v35), "the put gave %v", err)
		})
		s.closedSourceSpecs(spec)
	}
}

func changeAlarm(f *fixture, client *clientv3.Client, action pb.AlarmRequest_AlarmAction, alarm pb.AlarmType, member uint64) error {
	_, err := pb.NewMaintenanceClient(client.ActiveConnection()).Alarm(f.ctx(), &pb.AlarmRequest{Action: action, Alarm: alarm, MemberID: member})
	return rpctypes.Error(err)
}

func setAlarm(f *fixture, action pb.AlarmRequest_AlarmAction, alarm pb.AlarmType, member uint64) {
	ginkgo.GinkgoHelper()
	must(changeAlarm(f, f.client(), action, alarm, member))
}

// underAlarm raises an alarm over a few keys and leases, checks the calls that
// no alarm stops, and returns the results of the others.
func underAlarm(f *fixture, m *cluster.Member, alarm pb.AlarmType) (adding, removing map[string]error, before int64) {
	ginkgo.GinkgoHelper()
	c := f.client()
	kept, revoked := f.kv.leaseWithoutRenewal("kept", longTTL), f.kv.leaseWithoutRenewal("revoked", longTTL)
	f.kv.put("deleted", "")
	before = f.kv.put("deleted in a transaction", "")
	setAlarm(f, pb.AlarmRequest_ACTIVATE, alarm, noMember)

	gomega.Expect(got(c.Get(f.ctx(), "kept")).Kvs).To(gomega.HaveLen(1))
	got(c.Txn(f.ctx()).Then(clientv3.OpGet("kept")).Commit())
	gomega.Expect(f.watches.next(c.Watch(f.ctx(), "kept", clientv3.WithRev(1))).Events).To(gomega.HaveLen(1))
	gomega.Expect(got(c.KeepAliveOnce(f.ctx(), kept)).TTL).To(gomega.BeEquivalentTo(longTTL))
	gomega.Expect(got(c.Leases(f.ctx())).Leases).To(gomega.ContainElement(clientv3.LeaseStatus{ID: kept}))
	got(c.UserAdd(f.ctx(), "user", "password"))
	got(c.MemberUpdate(f.ctx(), m.ID(), []string{m.PeerURL()}))
	snapshot := got(c.Snapshot(f.ctx()))
	got(io.Copy(io.Discard, snapshot))
	must(snapshot.Close())
	code, _, err := m.Get(f.ctx(), "/health")
	must(err)
	gomega.Expect(code).To(gomega.Equal(http.StatusServiceUnavailable))

	adding = map[string]error{
		"a put":                    errorOf(c.Put(f.ctx(), "new", "")),
		"a grant":                  errorOf(c.Grant(f.ctx(), longTTL)),
		"a transaction with a put": errorOf(c.Txn(f.ctx()).Then(clientv3.OpPut("new", "")).Commit()),
	}
	removing = map[string]error{
		"a delete":                    errorOf(c.Delete(f.ctx(), "deleted")),
		"a transaction with a delete": errorOf(c.Txn(f.ctx()).Then(clientv3.OpDelete("deleted in a transaction")).Commit()),
		"a revoke":                    errorOf(c.Revoke(f.ctx(), revoked)),
		"a compaction":                errorOf(c.Compact(f.ctx(), before)),
	}
	return adding, removing, before
}

func currentRevision(f *fixture, client *clientv3.Client) int64 {
	ginkgo.GinkgoHelper()
	return got(client.Get(f.ctx(), "revision")).Header.Revision
}

func expectNoSpaceRules(f *fixture, m *cluster.Member) {
	f.kv.leaseWithoutRenewal("expires", 2)
	adding, removing, _ := underAlarm(f, m, pb.AlarmType_NOSPACE)
	gomega.Expect(adding).To(gomega.HaveEach(gomega.MatchError(rpctypes.ErrNoSpace)))
	gomega.Expect(removing).To(gomega.HaveEach(gomega.BeNil()))
	f.eventually(func() int { return f.kv.count("expires") }).Should(gomega.BeZero())
}

func expectCorruptRules(f *fixture, m *cluster.Member) {
	adding, removing, before := underAlarm(f, m, pb.AlarmType_CORRUPT)
	gomega.Expect(adding).To(gomega.HaveEach(gomega.MatchError(rpctypes.ErrCorrupt)))
	gomega.Expect(removing).To(gomega.HaveEach(gomega.MatchError(rpctypes.ErrCorrupt)))
	gomega.Expect(currentRevision(f, f.client())).To(gomega.Equal(before))
}

func expectLastingFence(f *fixture, m *cluster.Member) {
	setAlarm(f, pb.AlarmRequest_ACTIVATE, pb.AlarmType_CORRUPT, noMember)
	setAlarm(f, pb.AlarmRequest_ACTIVATE, pb.AlarmType_CORRUPT, noMember+1)
	f.members.restart(m)
	for _, id := range []uint64{noMember + 2, noMember, noMember, noMember + 1} {
		gomega.Expect(errorOf(f.client().Put(f.ctx(), "key", ""))).To(gomega.MatchError(rpctypes.ErrCorrupt))
		setAlarm(f, pb.AlarmRequest_DEACTIVATE, pb.AlarmType_CORRUPT, id)
	}
	gomega.Expect(f.kv.put("key", "")).To(gomega.BeEquivalentTo(2))
}

func expectGuardedFence(f *fixture, m *cluster.Member) {
	addAlice(f)
	setAlarm(f, pb.AlarmRequest_ACTIVATE, pb.AlarmType_CORRUPT, noMember)
	alice, denied := dialAsAlice(f, m), gomega.MatchError(rpctypes.ErrPermissionDenied)
	gomega.Expect(errorOf(alice.Get(f.ctx(), "/secret"))).To(denied)
	gomega.Expect(errorOf(alice.UserGrantRole(f.ctx(), "alice", "root"))).To(denied)
	gomega.Expect(changeAlarm(f, alice, pb.AlarmRequest_DEACTIVATE, pb.AlarmType_CORRUPT, noMember)).To(denied)
}

func expectDeferredExpiry(f *fixture, _ *cluster.Member) {
	id := f.kv.leaseWithoutRenewal("expires", 3)
	setAlarm(f, pb.AlarmRequest_ACTIVATE, pb.AlarmType_CORRUPT, noMember)
	before := currentRevision(f, f.client())
	f.eventually(func() int64 { return got(f.client().TimeToLive(f.ctx(), id)).TTL }).Should(gomega.BeNumerically("<=", 0))
	gomega.Consistently(func() int64 { return currentRevision(f, f.client()) }, "2s").Should(gomega.Equal(before))
	setAlarm(f, pb.AlarmRequest_DEACTIVATE, pb.AlarmType_CORRUPT, noMember)
	f.eventually(func() int { return f.kv.count("expires") }).Should(gomega.BeZero())
}

func expectGaplessWatch(f *fixture, _ *cluster.Member) {
	c := f.client()
	watchAll := func() clientv3.WatchChan {
		return c.Watch(f.ctx(), "\x00", clientv3.WithFromKey(), clientv3.WithRev(2), clientv3.WithFragment())
	}
	live := watchAll()

	// These take no revision.
	empty, lease := got(c.Grant(f.ctx(), longTTL)).ID, got(c.Grant(f.ctx(), longTTL)).ID
	got(c.KeepAliveOnce(f.ctx(), empty))
	got(c.Revoke(f.ctx(), empty))
	got(c.Delete(f.ctx(), "absent"))
	got(c.Txn(f.ctx()).Then(clientv3.OpDelete("absent")).Commit())
	got(c.UserAdd(f.ctx(), "user", "password"))

	leased := clientv3.WithLease(lease)
	got(c.Txn(f.ctx()).Then(clientv3.OpPut("z", "", leased), clientv3.OpPut("a", "", leased), clientv3.OpPut("m", "")).Commit())
	got(c.Revoke(f.ctx(), lease))
	want := []string{"2 PUT z", "2 PUT a", "2 PUT m", "3 DELETE a", "3 DELETE z"}
	// etcd sends history in batches of 1,000 revisions.
	const last = 1100
	for revision := 4; revision <= last; revision++ {
		got(c.Txn(f.ctx()).Then(clientv3.OpPut("y", ""), clientv3.OpPut("x", "")).Commit())
		want = append(want, fmt.Sprintf("%d PUT y", revision), fmt.Sprintf("%d PUT x", revision))
	}

	for _, watch := range []clientv3.WatchChan{live, watchAll()} {
		var have []string
		for newest := int64(0); newest < last; {
			events := f.watches.next(watch).Events
			gomega.Expect(events[0].Kv.ModRevision).To(gomega.BeNumerically(">", newest), "a revision was split between responses")
			for _, e := range events {
				have, newest = append(have, fmt.Sprintf("%d %s %s", e.Kv.ModRevision, e.Type, e.Kv.Key)), e.Kv.ModRevision
				gomega.Expect(e.Kv.Version == 0).To(gomega.Equal(e.Type == mvccpb.DELETE))
			}
		}
		gomega.Expect(strings.Join(have, "\n")).To(gomega.Equal(strings.Join(want, "\n")))
	}
}

func expectCompactionNotice(f *fixture, _ *cluster.Member) {
	f.kv.put("key", "")
	at := f.kv.put("key", "")
	got(f.client().Compact(f.ctx(), at))
	gomega.Expect(f.watches.next(f.client().Watch(f.ctx(), "\x00", clientv3.WithRev(1))).CompactRevision).To(gomega.Equal(at))
	gomega.Expect(errorOf(f.client().Get(f.ctx(), "key", clientv3.WithRev(at-1)))).To(gomega.MatchError(rpctypes.ErrCompacted))
	got(f.client().Get(f.ctx(), "key", clientv3.WithRev(at)))
}

// expectWeakGuard shows why the trail reads back what it has replayed.
func expectWeakGuard(f *fixture, _ *cluster.Member) {
	create := func() bool {
		absent := clientv3.Compare(clientv3.ModRevision("key"), "=", 0)
		return got(f.client().Txn(f.ctx()).If(absent).Then(clientv3.OpPut("key", "")).Commit()).Succeeded
	}
	gomega.Expect(create()).To(gomega.BeTrue())
	gomega.Expect(create()).To(gomega.BeFalse())
	got(f.client().Delete(f.ctx(), "key"))
	gomega.Expect(create()).To(gomega.BeTrue())
}
