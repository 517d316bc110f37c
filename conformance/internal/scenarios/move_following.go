package scenarios

import (
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// moveFollowingSpecs cover what clients of a copy may rely on while the source decides.
func (s *suite) moveFollowingSpecs(from origin) {
	spec := func(text string, body func(*moving)) { s.moveSpec(from, text, nil, body, withSize(1)) }
	spec("answers each renewal for its own lease, and copies a large delete meanwhile", expectRenewalsPaired)
	spec("ends its renewal streams so that the source counts no failure", expectStreamsEnded)
	spec("keeps the time of a lease that was granted just before a promotion", expectPromotedLeaseKept)
	spec("ends a watch that requires a leader while the source is out of reach", expectCutOffWatchEnds)
	spec("serves no read from a copy of another history, and tells a watcher that missed the reseed", expectOtherHistoryNoticed)
	spec("is seeded though its directories were copied while they were empty", expectEmptyCopySeeded)
}

func expectEmptyCopySeeded(m *moving) {
	m.createTarget()
	for _, member := range m.target.Members() {
		// Alone, a member gets no further than its founding.
		must(member.Start())
		m.eventually(member.Log).Should(haveLineWith("no connection to peer"))
		member.Kill()
		putBack(member, copyData(m.fixture, member))
	}
	launch(m.target)
	m.awaitFollowing()
	gomega.Expect(m.target.Members()[0].Log()).To(haveLineWith("the data directory is a copy"))
}

func expectRenewalsPaired(m *moving) {
	const keys, streams, prefix = 50_000, 8, "/registry/events/"
	before := m.kv.putMany(prefix, keys, "")
	m.follow(withSize(1))
	live, revoked := got(m.client().Grant(m.ctx(), longTTL)).ID, got(m.client().Grant(m.ctx(), longTTL)).ID
	got(m.client().Revoke(m.ctx(), revoked))
	want := map[int64]int64{int64(live): longTTL, int64(revoked): 0}
	watch := m.watches.open(m.client(), 0)

	var renewing sync.WaitGroup
	deleted := make(chan struct{})
	for range streams {
		stream := got(pb.NewLeaseClient(m.client().ActiveConnection()).LeaseKeepAlive(m.ctx()))
		renewing.Go(func() {
			defer ginkgo.GinkgoRecover()
			for ids := []clientv3.LeaseID{live, revoked, live}; ; {
				for _, id := range ids {
					must(stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(id)}))
				}
				for range ids {
					reply := got(stream.Recv())
					gomega.Expect(reply.TTL).To(gomega.Equal(want[reply.ID]), "a renewal got another lease's answer")
				}
				select {
				case <-deleted:
					return
				default:
				}
			}
		})
	}
	func() {
		defer renewing.Wait()
		defer close(deleted)
		got(m.onSource().Delete(m.ctx(), prefix, clientv3.WithPrefix()))
	}()

	gomega.Expect(m.kv.count(prefix)).To(gomega.BeZero())
	gomega.Expect(m.kv.put("after", "")).To(gomega.Equal(before + 2))
	gomega.Expect(len(m.watches.revisionsThrough(watch, before+2))).To(gomega.Equal(keys + 1))
	m.expectEqual()
}

// renewalStreams counts the keep-alive streams that a member has ended, by their code.
func renewalStreams(f *fixture, member *cluster.Member) map[string]float64 {
	ginkgo.GinkgoHelper()
	_, metrics, err := member.Get(f.ctx(), "/metrics")
	must(err)
	ended := map[string]float64{}
	for line := range strings.Lines(metrics) {
		rest, handled := strings.CutPrefix(line, `grpc_server_handled_total{grpc_code="`)
		if !handled || !strings.Contains(rest, `"LeaseKeepAlive"`) {
			continue
		}
		code, _, _ := strings.Cut(rest, `"`)
		if count := got(strconv.ParseFloat(strings.Fields(rest)[1], 64)); count > 0 {
			ended[code] = count
		}
	}
	return ended
}

func expectStreamsEnded(m *moving) {
	lease := m.kv.leaseWithoutRenewal("leased", longTTL)
	m.follow(withSize(1))
	for _, step := range []admin.MoveStep{admin.MoveCutover, admin.MoveBack} {
		for range 10 {
			got(m.client().KeepAliveOnce(m.ctx(), lease))
		}
		m.step(step)
	}
	ended := func() map[string]float64 { return renewalStreams(m.fixture, m.source.Members()[0]) }
	m.eventually(ended).ShouldNot(gomega.BeEmpty())
	gomega.Expect(ended()).To(gomega.And(gomega.HaveLen(1), gomega.HaveKey("OK")))
}

func expectPromotedLeaseKept(m *moving) {
	m.follow(withSize(1))
	ttls := map[clientv3.LeaseID]int64{}
	for ttl := int64(longTTL); ttl < longTTL+5; ttl++ {
		ttls[m.kv.leaseWithoutRenewal(fmt.Sprint("leased/", ttl), ttl)] = ttl
	}
	ttls[got(m.client().Grant(m.ctx(), 2*longTTL)).ID] = 2 * longTTL
	m.source.Kill()
	m.insist(admin.MovePromote)
	for id, ttl := range ttls {
		lease := got(m.client().TimeToLive(m.ctx(), id))
		gomega.Expect(lease.GrantedTTL).To(gomega.Equal(ttl))
		gomega.Expect(lease.TTL).To(gomega.BeNumerically(">", ttl-int64(specTimeout.Seconds())))
	}
}

func expectCutOffWatchEnds(m *moving) {
	route := got(m.source.NewRoute())
	m.follow(withSize(1), viaRoute(route))
	plain := m.watches.open(m.client(), 0)
	strict := m.client().Watch(clientv3.WithRequireLeader(m.specContext), "key", clientv3.WithCreatedNotify())
	gomega.Expect(m.watches.next(strict).Created).To(gomega.BeTrue())

	route.Cut()
	missed := got(m.onSource().Put(m.ctx(), "key", "")).Header.Revision
	gomega.Expect(m.watches.next(strict).Err()).To(gomega.MatchError(rpctypes.ErrNoLeader))
	reader := anonymousOn(m.target.Members()[0])
	must(reader.read(m.ctx(), true))
	gomega.Expect(reader.read(clientv3.WithRequireLeader(m.ctx()), true)).To(gomega.MatchError(rpctypes.ErrGRPCNoLeader))

	route.Mend()
	gomega.Expect(m.watches.revisionsThrough(plain, missed)).To(gomega.HaveExactElements(missed))
	m.eventually(func() error { return reader.read(clientv3.WithRequireLeader(m.ctx()), false) }).Should(gomega.Succeed())
}

// expectOtherHistoryNoticed ends the copy with a delete, so that its last revision leaves
// no key to compare.
func expectOtherHistoryNoticed(m *moving) {
	backup := m.backups.save()
	m.follow(withSize(1))
	m.kv.put("only in the copy", "")
	m.kv.put("deleted", "")
	last := got(m.client().Delete(m.ctx(), "deleted")).Header.Revision
	member := m.target.Members()[0]
	reader := anonymousOn(member)
	must(reader.read(m.ctx(), false))

	member.Pause()
	restoreSource(m, backup)
	for i := range 50 {
		got(m.onSource().Put(m.ctx(), fmt.Sprint("restored/", i), ""))
	}
	member.Resume()
	m.eventually(func() admin.MovePhase {
		gomega.Expect(reader.read(m.ctx(), false)).To(beRefusal(), "a copy of another history was read")
		return m.status().Phase
	}).Should(gomega.Equal(admin.MoveDiverged))
	expectRefused("a client of the copy", reader.tryAll(m.ctx(), 1))

	m.step(admin.MoveReseed)
	m.awaitFollowing()
	resumed := m.client().Watch(m.ctx(), "", clientv3.WithPrefix(), clientv3.WithRev(last+1))
	gomega.Expect(m.watches.next(resumed).Err()).To(gomega.MatchError(rpctypes.ErrCompacted))
	m.expectEqual()
}
