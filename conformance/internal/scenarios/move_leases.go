package scenarios

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/rungkv/rung/modules/server/admin"
)

func expectLeasesCarryOn(m *moving) {
	const shortTTL = 4
	m.follow()
	lock := func() *concurrency.Mutex {
		session := got(concurrency.NewSession(m.client(), concurrency.WithTTL(shortTTL)))
		ginkgo.DeferCleanup(session.Orphan)
		return concurrency.NewMutex(session, "/lock")
	}
	holder, rival := lock(), lock()
	must(holder.Lock(m.ctx()))

	// A lease that is left alone takes longer to expire than the holder's would.
	outlast := func(key string) {
		ginkgo.GinkgoHelper()
		m.eventually(func() int { return m.kv.count(key) }).Should(gomega.BeZero())
		gomega.Expect(rival.TryLock(m.ctx())).To(gomega.MatchError(concurrency.ErrLocked))
		m.expectEqual()
	}
	m.kv.leaseWithoutRenewal("expires on the source", shortTTL)
	outlast("expires on the source")

	m.kv.leaseWithoutRenewal("expires here", 2*shortTTL)
	m.step(admin.MoveCutover)
	outlast("expires here")

	m.kv.leaseWithoutRenewal("expires after the return", shortTTL)
	m.step(admin.MoveBack)
	outlast("expires after the return")
	must(holder.Unlock(m.ctx()))
	must(rival.Lock(m.ctx()))
}

func expectReusedLeaseCarried(m *moving) {
	const id = 7
	grant := func(ttl int64) {
		got(clientv3.RetryLeaseClient(m.client()).LeaseGrant(m.ctx(), &pb.LeaseGrantRequest{ID: id, TTL: ttl}))
		got(m.client().Put(m.ctx(), "leased", "", clientv3.WithLease(id)))
	}
	m.follow()
	grant(longTTL)
	m.step(admin.MoveCutover)
	away := m.source.Members()[0]
	must(away.Stop(m.ctx()))
	got(m.client().Put(m.ctx(), "also leased", "", clientv3.WithLease(id)))
	got(m.client().Revoke(m.ctx(), id))
	grant(2 * longTTL)
	must(away.Start())
	must(m.source.AwaitReady(m.ctx()))
	m.step(admin.MoveBack)
	gomega.Expect(got(m.onSource().TimeToLive(m.ctx(), id)).GrantedTTL).To(gomega.BeEquivalentTo(2 * longTTL))
	m.expectEqual()
}

func expectLeaseKeysGuarded(m *moving) {
	addAlice(m.fixture)
	m.follow(withAuth)
	// The copy lags while it takes a large value.
	alice, root, large := dialAsAlice(m.fixture, m.target.Members()[0]), m.onSource(), incompressible(1<<20)
	for range 10 {
		lease := got(alice.Grant(m.ctx(), longTTL)).ID
		got(root.Put(m.ctx(), "/secret", large, clientv3.WithLease(lease)))
		gomega.Expect(errorOf(alice.Revoke(m.ctx(), lease))).To(gomega.MatchError(rpctypes.ErrPermissionDenied))
	}
}

// grantUntil grants leases without keys, which no watch shows, each for another time,
// and revokes every second one. It returns those that are left.
func grantUntil(ctx context.Context, client *clientv3.Client, stop <-chan struct{}) (map[clientv3.LeaseID]int64, error) {
	ttls := map[clientv3.LeaseID]int64{}
	for ttl := int64(longTTL); ; ttl++ {
		granted, err := client.Grant(ctx, ttl)
		if err != nil {
			return nil, err
		}
		if ttls[granted.ID] = ttl; ttl%2 == 0 {
			delete(ttls, granted.ID)
			if _, err := client.Revoke(ctx, granted.ID); err != nil {
				return nil, err
			}
		}
		select {
		case <-stop:
			return ttls, nil
		default:
		}
	}
}

func expectGrantsCarried(m *moving) {
	const clients = 4
	m.follow()
	m.kv.putMany("one revision/", 3, "")
	want := map[clientv3.LeaseID]int64{}
	for _, step := range []admin.MoveStep{admin.MoveCutover, admin.MoveBack} {
		var granting sync.WaitGroup
		var granted [clients]map[clientv3.LeaseID]int64
		var failures [clients]error
		ctx, client, stop := m.ctx(), m.client(), make(chan struct{})
		for i := range clients {
			granting.Go(func() { granted[i], failures[i] = grantUntil(ctx, client, stop) })
		}
		func() {
			defer granting.Wait()
			defer close(stop)
			m.step(step)
		}()
		must(errors.Join(failures[:]...))
		for _, ttls := range granted {
			maps.Copy(want, ttls)
		}

		have := map[clientv3.LeaseID]int64{}
		for _, lease := range got(client.Leases(m.ctx())).Leases {
			have[lease.ID] = got(client.TimeToLive(ctx, lease.ID)).GrantedTTL
		}
		gomega.Expect(maps.Equal(have, want)).To(gomega.BeTrue(), "after %s the %d leases differ from those granted, which are %d", step, len(have), len(want))
	}
	m.expectEqual()
}
