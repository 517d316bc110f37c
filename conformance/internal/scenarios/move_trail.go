package scenarios

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// moveTrailSpecs cover what could end the way back.
func (s *suite) moveTrailSpecs(from origin) {
	s.moveSpec(from, "refuses a transaction that changes a key twice only while the source trails", nil, expectDoubleChangeRefused, withSize(1))
	for _, a := range []access{authOff, byPassword} {
		s.guardedSpec(from, a, "seeds a trail again that an expired lease has broken, and goes back", nil, expectTrailSeededAgain)
	}
}

func expectDoubleChangeRefused(m *moving) {
	// etcd's own check of a transaction overlooks a range with no end.
	twice := func() error {
		return errorOf(m.client().Txn(m.ctx()).Then(clientv3.OpPut("zb", ""), clientv3.OpDelete("za", clientv3.WithFromKey())).Commit())
	}
	m.follow(withSize(1))
	must(twice())
	m.step(admin.MoveCutover)
	before := m.kv.put("trailed", "")
	gomega.Expect(twice()).To(gomega.MatchError(gomega.ContainSubstring(`both put and delete key "zb"`)))
	gomega.Expect(m.kv.put("trailed", "")).To(gomega.Equal(before + 1))
	m.step(admin.MoveBack)
	must(twice())
	m.expectEqual()
}

func expectTrailSeededAgain(g *guarded) {
	before, route := g.accounts(g.source), got(g.source.NewRoute())
	g.follow(viaRoute(route))
	g.step(admin.MoveCutover)
	breakTrail(g.moving, route)
	refuses(g.try(admin.MoveBack), "trails no longer", "move reseed")
	g.expectClosed()

	g.step(admin.MoveReseed)
	g.awaitPhase(admin.MoveAwaitingRestore)
	g.kv.put("before the backup", "")
	backup := g.backups.save()
	g.kv.put("after the backup", "")
	restoreSource(g.moving, backup, exactRevisions)
	g.awaitPhase(admin.MoveTrailing)
	g.awaitClosed()

	ginkgo.By("going back")
	g.kv.put("trailed again", "")
	g.step(admin.MoveBack)
	g.expectEqual()
	gomega.Expect(g.accounts(g.source)).To(gomega.Equal(before))
	g.expectOpen()
}

// breakTrail lets a lease expire on the source that a client keeps alive on Rung. The source
// hangs for longer than the lease lasts, as its leader does during a defragmentation.
func breakTrail(m *moving, route *cluster.Route) {
	ginkgo.GinkgoHelper()
	const ttl = 3
	lease := got(m.client().Grant(m.ctx(), ttl)).ID
	got(m.client().KeepAlive(m.specContext, lease))
	m.kv.put("kept alive", "", clientv3.WithLease(lease))
	m.expectEqual()

	hung := m.source.Members()[0]
	hung.Pause()
	// A renewal that waited in the source's socket could come before the expiry.
	route.Cut()
	clock := m.kv.leaseWithoutRenewal("expires later", ttl+1)
	m.eventually(func() int64 { return got(m.client().TimeToLive(m.ctx(), clock)).TTL }).Should(gomega.BeNumerically("<", 0))
	hung.Resume()
	m.eventually(func() int64 { return got(m.onSource().Get(m.ctx(), "kept alive")).Count }).Should(gomega.BeZero())
	route.Mend()
	m.awaitPhase(admin.MoveDetached)
}
