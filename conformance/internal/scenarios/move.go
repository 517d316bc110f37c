package scenarios

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// moveSpecs move a live cluster to Rung, and back.
func (s *suite) moveSpecs() {
	if s.Control || s.Rungctl == "" || s.newest().Compare(v37200) < 0 {
		return
	}
	s.moveSpec(fromRung, "goes over and back with no failed request", tags(Quick), func(m *moving) { overAndBack(m, 1, 0) }, withSize(1))
	s.moveSpec(fromRung, "compares clusters with a checker that finds another key, and another history", nil, expectCheckerFails, withSize(1))
	origins := s.origins()
	for _, from := range origins {
		// A lease with four renewals has outlived its first ten seconds.
		s.moveSpec(from, "goes over and back twice with no failed request, a watch and a lease", nil, func(m *moving) { overAndBack(m, 2, 4) })
		s.moveSpec(from, "copies history, leases, users and roles, with TLS and auth", nil, expectWholeCopy, withSize(1), withTLS, withAuth)
		s.moveSpec(from, "carries revisions that no request could hold, both ways", nil, expectLargeRevisions, withSize(1))
		s.moveSpec(from, "keeps a lock, and lets leases expire on either side", nil, expectLeasesCarryOn, withSize(1))
		s.moveSpec(from, "has every lease that was granted during a cut-over and a return, and none that was revoked", nil, expectGrantsCarried, withSize(1))
		s.moveSpec(from, "hands back a lease whose ID was used again with its new time", nil, expectReusedLeaseCarried, withSize(1))
		s.moveSpec(from, "lets no user revoke a lease to which the source has just attached another's key", nil, expectLeaseKeysGuarded, withSize(1), withAuth)
		s.moveSpec(from, "lets no kind of write through the fence, and lifts it after a crash", nil, expectFenceHolds, withSize(1))
		s.moveFollowingSpecs(from)
		s.moveRightsSpecs(from)
		s.moveClosingSpecs(from)
		s.moveAbandonSpecs(from)
		s.moveTrailSpecs(from)
	}
	s.moveVersionSpecs()
	// What goes wrong is tried on Rung and on the newest etcd.
	for _, from := range slices.Compact([]origin{origins[0], origins[len(origins)-1]}) {
		s.moveRefusalSpecs(from)
		s.moveSourceFaultSpecs(from)
	}
	s.moveSpec(origins[len(origins)-1], "fails no request when members are restarted, added and removed on either side of the cut-over", nil, expectMembersReplaced, withSize(1))
	s.moveKillSpecs(origins[len(origins)-1])
	s.moveOutageSpecs(origins)
	s.moveLateOutageSpecs(origins)
	s.movePlanSpecs(origins)
	s.downgradeFlagSpecs()
}

func overAndBack(m *moving, rounds, renewals int) {
	m.startLoad(m.source)
	m.follow()
	for range rounds {
		m.moveClients(m.source, m.target)
		m.moveClients(m.target)
		m.step(admin.MoveCutover)
		must(m.load.AwaitWrites(m.ctx(), 4*writesPerStep))
		m.step(admin.MoveBack)
		m.moveClients(m.source, m.target)
		m.moveClients(m.source)
	}
	must(m.load.AwaitRenewals(m.ctx(), renewals))
	m.finishPlanned()
}

func expectCheckerFails(m *moving) {
	m.kv.put("key", "one past")
	m.kv.put("key", "present")
	other := m.setup.start(m.newest(), withSize(1))
	m.kv.put("key", "another past")
	m.kv.put("key", "present")
	gomega.Expect(check.Copy(m.ctx(), m.source, other)).To(gomega.MatchError(gomega.ContainSubstring("histories differ")))

	m.kv.put("key", "later")
	// The checker waits for a copy that is behind, so only the deadline ends it.
	ctx, cancel := context.WithTimeout(m.ctx(), 5*time.Second)
	defer cancel()
	gomega.Expect(check.Copy(ctx, m.source, other)).To(gomega.MatchError(gomega.ContainSubstring(`lacks, key "key"`)))
}

func expectMembersReplaced(m *moving) {
	m.follow()
	m.startLoad(m.target)
	for _, step := range []admin.MoveStep{admin.MoveCutover, admin.MoveBack} {
		m.members.restart(m.leaderLast()...)
		got(m.target.Join(m.ctx(), m.settings(m.newest()), cluster.Voter))
		m.admin.awaitVoters(4)
		leaving := m.target.Members()[0]
		must(m.clients.To(m.ctx(), m.load.Load, m.target.Endpoints()[1:]...))
		must(m.target.Remove(m.ctx(), leaving))
		m.step(step)
	}
	m.finishPlanned()
}

func expectWholeCopy(m *moving) {
	addAlice(m.fixture)
	m.kv.putMany("/app/", 300, "compacted")
	got(m.client().Delete(m.ctx(), "/app/000007"))
	m.kv.compact()
	old := m.kv.putMany("/app/", 200, "old")
	m.kv.putMany("/app/", 100, incompressible(8<<10))
	leased, empty := m.kv.leaseWithoutRenewal("/leased", 1234), got(m.client().Grant(m.ctx(), 4321)).ID
	m.follow(withTLS, withAuth)
	m.expectEqual()
	member := m.target.Members()[0]
	alice, denied := dialAsAlice(m.fixture, member), gomega.MatchError(rpctypes.ErrPermissionDenied)

	ginkgo.By("forwarding what alice may write, and nothing else")
	gomega.Expect(got(alice.Get(m.ctx(), "/app/000001", clientv3.WithRev(old))).Kvs[0].Value).To(gomega.BeEquivalentTo("old"))
	gomega.Expect(errorOf(alice.Get(m.ctx(), "/app/000001", clientv3.WithRev(2)))).To(gomega.MatchError(rpctypes.ErrCompacted))
	put := got(alice.Put(m.ctx(), "/app/forwarded", ""))
	gomega.Expect(put.Header.ClusterId).To(gomega.Equal(got(member.Status(m.ctx())).Header.ClusterId))
	gomega.Expect(got(m.onSource().Get(m.ctx(), "/app/forwarded")).Kvs[0].ModRevision).To(gomega.Equal(put.Header.Revision))
	gomega.Expect(errorOf(alice.Put(m.ctx(), "/secret", ""))).To(denied)
	gomega.Expect(errorOf(alice.Revoke(m.ctx(), leased))).To(denied)
	gomega.Expect(errorOf(alice.UserAdd(m.ctx(), "bob", "builder"))).To(denied)
	asAlice := slices.Concat([]string{"move", "cutover"}, m.target.ClientFlags(), []string{"--user=alice:" + alicePassword, "--dial-timeout=1m"})
	refuses(got(m.target.RunTool(m.ctx(), cluster.Command{Path: m.Rungctl, Args: asAlice})), "permission denied")

	ginkgo.By("following the source's permissions and compaction")
	got(m.onSource().RoleGrantPermission(m.ctx(), "app", "/secret", "", clientv3.PermissionType(clientv3.PermReadWrite)))
	got(alice.Put(m.ctx(), "/secret", ""))
	got(m.onSource().Compact(m.ctx(), old+1))
	m.eventually(func() error { return errorOf(alice.Get(m.ctx(), "/secret", clientv3.WithRev(old))) }).Should(gomega.MatchError(rpctypes.ErrCompacted))
	expectCompactsBoth(m)

	m.step(admin.MoveCutover)
	for id, ttl := range map[clientv3.LeaseID]int64{leased: 1234, empty: 4321} {
		gomega.Expect(got(m.client().TimeToLive(m.ctx(), id)).GrantedTTL).To(gomega.Equal(ttl))
	}
	got(alice.Put(m.ctx(), "/app/owned", ""))
	expectCompactsBoth(m)
	m.expectEqual()

	ginkgo.By("finalizing")
	refuses(m.ctl.run("downgrade", string(v37), "--dry-run"), "cannot downgrade during a move")
	refuses(m.ctl.run("downgrade", string(v37)), "cannot downgrade during a move")
	for range 2 {
		m.step(admin.MoveFinalize)
	}
	refuses(m.try(admin.MoveBack), "not possible", "finalized")
	gomega.Expect(errorOf(m.onSource().Put(m.ctx(), "stray", ""))).To(gomega.MatchError(rpctypes.ErrCorrupt))
	got(m.client().UserAdd(m.ctx(), "bob", "builder"))
	m.source.Kill()
	m.members.restart(member)
	must(os.Remove(filepath.Join(m.source.Dir(), "password")))
	m.members.restart(member)
	for _, member := range m.target.Members() {
		member.Flags = []string{"--follow=", "--follow-cacert=", "--follow-cert=", "--follow-key=", "--follow-user=", "--follow-password-file="}
	}
	m.members.restart(m.target.Members()...)
	before := m.check.state()
	succeeds(m.ctl.run("downgrade", string(v37)))
	m.check.expectState(before)
}

// expectCompactsBoth compacts through the target at its newest revision.
func expectCompactsBoth(m *moving) {
	ginkgo.GinkgoHelper()
	revision := m.kv.put("compacted", "")
	got(m.client().Compact(m.ctx(), revision, clientv3.WithCompactPhysical()))
	gomega.Expect(errorOf(m.client().Get(m.ctx(), "compacted", clientv3.WithRev(revision-1)))).To(gomega.MatchError(rpctypes.ErrCompacted))
	m.eventually(func() error {
		return errorOf(m.onSource().Get(m.ctx(), "compacted", clientv3.WithRev(revision-1)))
	}).Should(gomega.MatchError(rpctypes.ErrCompacted))
}

// writeLargeRevisions makes revisions with more changes than a transaction may have,
// and with more bytes than a request.
func writeLargeRevisions(m *moving, prefix string) {
	ginkgo.GinkgoHelper()
	c, long := m.client(), prefix+strings.Repeat("k", 1000)
	m.kv.putMany(long, 3000, "")
	got(c.Txn(m.ctx()).Then(clientv3.OpPut(prefix+"!", ""), clientv3.OpDelete(long, clientv3.WithPrefix())).Commit())

	// These are too few for a run, and too long for one entry.
	m.kv.putMany(long+long[len(prefix):], 1000, "")
	got(c.Delete(m.ctx(), long, clientv3.WithPrefix()))

	// A new key lies between the deleted ones.
	m.kv.putMany(prefix+"gap/a", 200, "")
	m.kv.put(prefix+"gap/z", "")
	got(c.Txn(m.ctx()).Then(clientv3.OpDelete(prefix+"gap/a", clientv3.WithPrefix()), clientv3.OpDelete(prefix+"gap/z"), clientv3.OpPut(prefix+"gap/m", "")).Commit())

	lease := got(c.Grant(m.ctx(), longTTL)).ID
	var nested []clientv3.Op
	for group := range 10 {
		var puts []clientv3.Op
		for i := range 50 {
			key := fmt.Sprintf("%sscattered/%d/%d", prefix, i, group)
			puts = append(puts, clientv3.OpPut(key+"/leased", "", clientv3.WithLease(lease)), clientv3.OpPut(key+"/stays", ""))
		}
		nested = append(nested, clientv3.OpTxn(nil, puts, nil))
	}
	got(c.Txn(m.ctx()).Then(nested...).Commit())
	got(c.Revoke(m.ctx(), lease))

	// With its key a second time, this is more than a request may hold.
	m.kv.put(prefix+strings.Repeat("h", 10<<10), incompressible(1536<<10-11<<10))
}

func expectLargeRevisions(m *moving) {
	m.follow()
	writeLargeRevisions(m, "mirrored/")
	m.expectEqual()
	m.step(admin.MoveCutover)
	writeLargeRevisions(m, "replayed/")
	m.step(admin.MoveBack)
	m.expectEqual()
}

func expectFenceHolds(m *moving) {
	lease := m.kv.leaseWithoutRenewal("leased", longTTL)
	m.follow(withSize(1))
	member, source, refused := m.target.Members()[0], m.onSource(), gomega.MatchError(rpctypes.ErrCorrupt)
	must(member.Arm(cluster.MoveFenced))
	m.ctl.start("move", "cutover")
	m.members.awaitFailpoint(member)
	gomega.Expect(errorOf(source.Delete(m.ctx(), "leased"))).To(refused, "a delete got through the fence")
	gomega.Expect(errorOf(source.Revoke(m.ctx(), lease))).To(refused)
	gomega.Expect(errorOf(source.Put(m.ctx(), "key", ""))).To(refused)

	m.members.restart(member)
	m.kv.put("key", "")
	m.expectEqual()
}
