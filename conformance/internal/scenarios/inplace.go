package scenarios

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// InPlace labels the specs that replace etcd in place.
const InPlace = "in-place"

// RoundTrip labels the one of them that takes a loaded cluster of the newest etcd through every step.
const RoundTrip = "round-trip"

// inPlaceSpecs replace etcd with Rung on its own flags, directories and ports.
func (s *suite) inPlaceSpecs() {
	origins := s.origins()[1:]
	if s.Control || s.Rungctl == "" || s.newest().Compare(v37200) < 0 || len(origins) == 0 {
		return
	}
	for i := range origins {
		origins[i].inPlace = true
	}
	newest := origins[len(origins)-1]
	for _, from := range origins {
		s.moveSpec(from, "swaps three loaded members in, goes over and back, swaps them out, and then stays", tags(when(from == newest, RoundTrip)), expectRoundTripInPlace)
		s.moveSpec(from, "replaces a single member", nil, func(m *moving) { outAndInForGood(m, func() {}) }, withSize(1))
		s.moveSpec(from, "replaces members that have all crashed", nil, expectReplacedAfterCrash)
		s.moveSpec(from, "knows users by their certificates' names in every phase", nil, expectNamesKept, withTLS, withAuth)
		s.moveSpec(from, "knows users by their passwords in every phase", nil, expectPasswordsKept, withAuth)
		s.moveSpec(from, "replaces a member whose log is in --wal-dir", nil, expectWALDirKept, withSize(1), withWALDir)
		s.moveSpec(from, "keeps a lock, and lets leases expire on either side", nil, expectLeasesCarryOn, withSize(1))
		s.moveSpec(from, "has every lease that was granted during a cut-over and a return, and none that was revoked", nil, expectGrantsCarried, withSize(1))
		s.moveSpec(from, "carries revisions that no request could hold, both ways", nil, expectLargeRevisions, withSize(1))
		s.inPlaceWayBackSpecs(from)
	}
	s.moveSpec(newest, "knows users by their JWTs in every phase", nil, expectPasswordsKept, withSize(1), withAuth, withJWT)
	s.moveSpec(newest, "lets a simple token renew its own lease across each switch", nil, expectRenewalsCarried, withSize(1), withAuth)
	s.moveSpec(newest, "replaces members that have their settings in a file", nil, expectConfigFileKept, withTLS)
	s.moveSpec(newest, "lets a call wait for a lock through every step", nil, expectLockCallWaits, withSize(1))
	s.moveSpec(newest, "opens the directories that etcdutl has just restored, with no etcd", nil, expectRestoredOpened, withAuth)
	s.inPlaceRefusalSpecs(origins)
	s.inPlaceFaultSpecs(newest)
	s.inPlaceLimitSpecs(newest)
	s.inPlaceMemberSpecs(newest)
	s.inPlacePlanSpecs(origins)
}

// calmHeartbeat is etcd's default. A needless election fails requests on etcd, and a node runs two servers.
const calmHeartbeat = 100 * time.Millisecond

func expectRoundTripInPlace(m *moving) {
	m.startLoad(m.source)
	lock := func() *concurrency.Mutex {
		session := got(concurrency.NewSession(m.client(), concurrency.WithTTL(10)))
		ginkgo.DeferCleanup(session.Orphan)
		return concurrency.NewMutex(session, "/lock")
	}
	holder, rival := lock(), lock()
	must(holder.Lock(m.ctx()))
	terms := termsSeen{}
	expectCarriedOn := func() {
		ginkgo.GinkgoHelper()
		gomega.Expect(rival.TryLock(m.ctx())).To(gomega.MatchError(concurrency.ErrLocked))
		terms.expectNoneLower(m.fixture)
	}
	expectCarriedOn()

	members := m.leaderLast()
	m.nodes.toRung(members[0])
	m.nodes.await(members[0], inPhase(admin.MoveSwapping), m.nodes.nodesAsTheyRun(true), noProblems())
	gomega.Expect(succeeds(m.ctl.run("status"))).To(gomega.And(haveLineWith("swapping"), haveLineWith("Next", members[1].Name, members[2].Name)))
	refuses(m.try(admin.MoveCutover), "not every node", members[1].Name)

	outAndInForGood(m, expectCarriedOn)
	must(holder.Unlock(m.ctx()))
	must(rival.Lock(m.ctx()))
}

// termsSeen is the highest Raft term for each cluster ID. Patroni refuses a member that gives a lower one.
type termsSeen map[uint64]uint64

func (t termsSeen) expectNoneLower(f *fixture) {
	ginkgo.GinkgoHelper()
	for _, member := range f.cluster.Members() {
		header := got(f.kv.readFrom(member, "term")).Header
		gomega.Expect(header.RaftTerm).To(gomega.BeNumerically(">=", t[header.ClusterId]), "the term of cluster %x on %s", header.ClusterId, member)
		t[header.ClusterId] = header.RaftTerm
	}
}

// outAndInForGood takes every step of a replacement under load, and calls expect after each.
func outAndInForGood(m *moving, expect func()) {
	if !m.load.running() {
		m.startLoad(m.source)
	}
	members := m.cluster.Members()
	expectPhase := func(phase admin.MovePhase) {
		ginkgo.GinkgoHelper()
		m.nodes.await(members[0], inPhase(phase), m.nodes.nodesAsTheyRun(phase == admin.MoveFollowing), noProblems())
		expect()
	}
	m.follow()
	expectPhase(admin.MoveFollowing)
	m.step(admin.MoveCutover)
	expectPhase(admin.MoveTrailing)
	m.step(admin.MoveBack)
	for _, member := range members {
		gomega.Expect(filepath.Join(member.DataDir(), barFile)).NotTo(gomega.BeAnExistingFile())
	}
	expectPhase(admin.MoveFollowing)
	m.nodes.toEtcd(m.leaderLast()...)
	expect()

	m.follow()
	expectPhase(admin.MoveFollowing)
	stay(m)
	expect()

	ginkgo.By("restarting with neither etcd's binary nor its files")
	alone := m.nodes.rungWithoutEtcd()
	for _, member := range m.leaderLast() {
		must(os.RemoveAll(filepath.Join(member.DataDir(), etcdSetAside)))
		member.Install(alone)
		m.members.restart(member)
	}
	expect()
	m.finishPlanned()
}

// stay cuts over and finalizes.
func stay(m *moving) {
	ginkgo.GinkgoHelper()
	m.step(admin.MoveCutover)
	m.step(admin.MoveFinalize)
	m.nodes.awaitEtcdGone(m.cluster.Members()...)
	m.eventually(func() string { return succeeds(m.ctl.run("status")) }).Should(haveLineWith("Next", "delete", etcdSetAside))
}

func expectReplacedAfterCrash(m *moving) {
	m.startLoad(m.source)
	m.nodes.stopping(func() {
		m.cluster.Kill()
		for _, member := range m.cluster.Members() {
			member.Install(m.nodes.rung)
		}
		must(m.cluster.Start(m.ctx()))
	})
	m.nodes.awaitCopy()
	stay(m)
	m.finishPlanned()
}

func expectRestoredOpened(m *moving) {
	m.kv.fill(50)
	m.kv.leaseWithoutRenewal("leased", longTTL)
	before, backup, alone := m.check.state(), m.backups.save(), m.nodes.rungWithoutEtcd()
	m.cluster.Kill()
	for _, member := range m.cluster.Members() {
		must(member.Wipe())
		succeeds(got(member.Offline(m.ctx(), got(faults.Etcdutl(m.EtcdBinaries)), slices.Concat([]string{"snapshot", "restore", backup}, member.IdentityFlags())...)))
		member.Install(alone)
	}
	must(m.cluster.Start(m.ctx()))
	after := m.check.state()
	gomega.Expect(after.Keys).To(gomega.Equal(before.Keys))
	gomega.Expect(after.Leases).To(gomega.Equal(before.Leases))
	gomega.Expect(after.Revision).To(gomega.BeNumerically(">=", before.Revision))
	gomega.Expect(anonymousOn(m.leader()).read(m.ctx(), false)).To(beRefusal())
	m.startLoad(m.cluster)
	m.members.restart(m.leaderLast()...)
	m.finishPlanned()
}

// expectRights requires each member to let alice write her own keys and nothing else.
func expectRights(m *moving, alice func(*cluster.Member) *caller) {
	ginkgo.GinkgoHelper()
	for _, member := range m.cluster.Members() {
		client := alice(member)
		gomega.Expect(client.tryAll(m.ctx(), 1)).To(gomega.HaveEach(gomega.Succeed()), "%s refuses alice", member)
		gomega.Expect(client.put(m.ctx(), []byte("/secret"))).To(gomega.MatchError(rpctypes.ErrGRPCPermissionDenied))
		_, err := pb.NewAuthClient(client.conn).UserList(client.withToken(m.ctx()), new(pb.AuthUserListRequest))
		gomega.Expect(err).To(gomega.MatchError(rpctypes.ErrGRPCPermissionDenied))
		gomega.Expect(anonymousOn(member).read(m.ctx(), false)).To(beRefusal())
	}
}

func expectNamesKept(m *moving) {
	addAlice(m.fixture)
	authority := m.cluster.Authority()
	keys := got(authority.Issue("alice"))
	// Each connection lasts through the steps that restart nothing.
	callers := map[*cluster.Member]*caller{}
	for _, member := range m.cluster.Members() {
		config := configAs(member, "", "")
		config.TLS = authority.ClientTLS(keys)
		callers[member] = newCaller(config)
	}
	m.follow()
	asAlice := []string{"move", "cutover", "--endpoints=" + m.cluster.Endpoints()[0], "--cacert=" + authority.CertFile, "--cert=" + keys.CertFile, "--key=" + keys.KeyFile}
	refuses(got(m.cluster.RunTool(m.ctx(), cluster.Command{Path: m.Rungctl, Args: asAlice})), "permission denied")
	outAndInForGood(m, func() { expectRights(m, func(on *cluster.Member) *caller { return callers[on] }) })
}

func expectPasswordsKept(m *moving) {
	addAlice(m.fixture)
	before := m.accounts(m.cluster)
	outAndInForGood(m, func() {
		expectRights(m, func(on *cluster.Member) *caller { return callerAs(m.fixture, on, "alice", alicePassword) })
		gomega.Expect(m.accounts(m.cluster)).To(gomega.Equal(before))
	})
}

// expectRenewalsCarried is for Patroni, which demotes its primary when one renewal is refused.
func expectRenewalsCarried(m *moving) {
	addAlice(m.fixture)
	m.follow()
	own, other := got(m.client().Grant(m.ctx(), 600)).ID, got(m.client().Grant(m.ctx(), 600)).ID
	for _, step := range []admin.MoveStep{admin.MoveCutover, admin.MoveBack} {
		alice := callerAs(m.fixture, m.cluster.Members()[0], "alice", alicePassword)
		must(alice.renew(m.ctx(), own))
		m.step(step)
		must(alice.renew(m.ctx(), own))
		gomega.Expect(alice.renew(m.ctx(), other)).To(gomega.MatchError(rpctypes.ErrGRPCInvalidAuthToken))
		gomega.Expect(alice.put(m.ctx(), callerKey)).To(gomega.MatchError(rpctypes.ErrGRPCInvalidAuthToken))
	}
}

// withWALDir gives the only member a directory for its log.
func withWALDir(c *cluster.Config) {
	c.Flags = append(c.Flags, "--wal-dir="+filepath.Join(c.Dir, "wal"))
}

func expectWALDirKept(m *moving) {
	dir := filepath.Join(m.cluster.Dir(), "wal")
	outAndInForGood(m, func() {})
	expectLogIn(m.cluster.Members()[0], dir)
	gomega.Expect(filepath.Glob(filepath.Join(dir, "*.wal"))).To(gomega.BeEmpty())
	gomega.Expect(filepath.Glob(filepath.Join(dir, "etcd-wal", "*.wal"))).NotTo(gomega.BeEmpty())
}

func expectConfigFileKept(m *moving) {
	for _, member := range m.cluster.Members() {
		member.Flags = []string{"--max-txn-ops=3"}
		member.Restate = func(args []string) []string { return []string{asConfigFile(m.fixture, args)} }
		must(member.Restart(m.ctx()))
	}
	outAndInForGood(m, func() {
		gets := slices.Repeat([]clientv3.Op{clientv3.OpGet("key")}, 4)
		gomega.Expect(errorOf(m.client().Txn(m.ctx()).Then(gets...).Commit())).To(gomega.MatchError(rpctypes.ErrTooManyOps))
	})
}

func expectLockCallWaits(m *moving) {
	m.follow()
	holder, rival := m.kv.leaseWithoutRenewal("lock/holder", longTTL), got(m.client().Grant(m.ctx(), longTTL)).ID
	// "bG9jaw==" is "lock".
	request := got(http.NewRequestWithContext(m.specContext, http.MethodPost, m.cluster.Endpoints()[0]+"/v3/lock/lock",
		strings.NewReader(fmt.Sprintf(`{"name":"bG9jaw==","lease":%d}`, rival))))
	answer := make(chan string, 1)
	go func() {
		response, err := m.cluster.HTTPClient().Do(request)
		if err != nil {
			answer <- err.Error()
			return
		}
		defer func() { _ = response.Body.Close() }()
		body, err := io.ReadAll(response.Body)
		answer <- fmt.Sprint(response.Status, " ", string(body), err)
	}()
	m.eventually(func() int { return m.kv.count("lock/") }).Should(gomega.Equal(2))
	place := func() int64 {
		return got(m.client().Get(m.ctx(), fmt.Sprintf("lock/%x", rival))).Kvs[0].CreateRevision
	}
	queued := place()

	for _, step := range []admin.MoveStep{admin.MoveCutover, admin.MoveBack, admin.MoveCutover, admin.MoveFinalize} {
		m.step(step)
		gomega.Expect(answer).NotTo(gomega.Receive(), "after %s", step)
	}
	got(m.client().Revoke(m.ctx(), holder))
	m.eventually(answer).Should(gomega.Receive(gomega.HavePrefix("200 OK")))
	gomega.Expect(place()).To(gomega.Equal(queued), "the call has lost its place in the queue")
}
