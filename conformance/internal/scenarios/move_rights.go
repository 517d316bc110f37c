package scenarios

import (
	"fmt"
	"sync"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// moveRightsSpecs cover changes to users and roles during a move.
func (s *suite) moveRightsSpecs(from origin) {
	s.guardedSpec(from, byPassword, "refuses at once what was taken away on the source", tags(when(from == fromRung, Quick)), expectRevokedOnSource)
	s.guardedSpec(from, byPassword, "lets users be added and deleted in every phase", nil, expectUsersChangedInEveryPhase)
	s.guardedSpec(from, byPassword, "never revokes a lease for a user who may not delete a key that is being attached", nil, expectLeaseRaceChecked)
	s.guardedSpec(from, authOff, "serves nothing without a login once the source has turned auth on", nil, expectAuthNoticed)
}

func expectRevokedOnSource(g *guarded) {
	g.follow()
	root, member := g.onSource(), g.target.Members()[0]
	for i, takeAway := range []func(name string) error{
		func(name string) error { return errorOf(root.UserDelete(g.ctx(), name)) },
		func(name string) error { return errorOf(root.UserRevokeRole(g.ctx(), name, name)) },
		func(name string) error { return errorOf(root.RoleRevokePermission(g.ctx(), name, "/app/", "/app0")) },
	} {
		name := fmt.Sprint("user", i)
		addUser(g.fixture, root, name)
		user := admitted(g, member, name)
		must(takeAway(name))
		expectRefused(name, user.tryAll(g.ctx(), g.lease))
	}
	g.expectEqual()
}

// addUser adds a user who may use /app/. Its password and its role have its name.
func addUser(f *fixture, root *clientv3.Client, name string) {
	ginkgo.GinkgoHelper()
	got(root.RoleAdd(f.ctx(), name))
	got(root.RoleGrantPermission(f.ctx(), name, "/app/", "/app0", clientv3.PermissionType(clientv3.PermReadWrite)))
	got(root.UserAdd(f.ctx(), name, name))
	got(root.UserGrantRole(f.ctx(), name, name))
}

// admitted logs in as a user of addUser's, whom the member must serve at once.
func admitted(g *guarded, m *cluster.Member, name string) *caller {
	ginkgo.GinkgoHelper()
	user := callerAs(g.fixture, m, name, name)
	gomega.Expect(user.tryAll(g.ctx(), g.lease)).To(gomega.HaveEach(gomega.Succeed()), "%s is refused", name)
	return user
}

func expectUsersChangedInEveryPhase(g *guarded) {
	g.follow()
	member := g.target.Members()[0]
	var deleted []*caller
	for i, step := range []admin.MoveStep{"", admin.MoveCutover, admin.MoveBack, admin.MoveCutover, admin.MoveFinalize} {
		if step != "" {
			g.step(step)
		}
		name := fmt.Sprint("user", i)
		addUser(g.fixture, g.client(), name)
		deleted = append(deleted, admitted(g, member, name))
		if step == admin.MoveCutover {
			// A deletion that the source acknowledged would have no effect on Rung.
			root := g.clients[cluster.RootUser]
			_, err := pb.NewAuthClient(root.conn).UserDelete(root.withToken(g.ctx()), &pb.AuthUserDeleteRequest{Name: "alice"})
			gomega.Expect(err).To(beRefusal())
		}
		got(g.client().UserDelete(g.ctx(), name))
		for _, user := range deleted {
			expectRefused(user.user, user.tryAll(g.ctx(), g.lease))
			gomega.Expect(user.logIn(g.ctx())).To(gomega.MatchError(rpctypes.ErrGRPCAuthFailed))
		}
		if step == "" || step == admin.MoveBack {
			gomega.Expect(g.accounts(g.source)).To(gomega.Equal(g.accounts(g.target)))
			g.expectOpen()
		}
	}
}

func expectLeaseRaceChecked(g *guarded) {
	const racers, rounds = 4, 60
	g.follow()
	alice, root, ctx := dialAsAlice(g.fixture, g.target.Members()[0]), g.onSource(), g.ctx()
	var racing sync.WaitGroup
	for racer := range racers {
		racing.Go(func() {
			defer ginkgo.GinkgoRecover()
			for round := range rounds {
				key, lease := fmt.Sprintf("/secret/%d/%d", racer, round), got(root.Grant(ctx, longTTL)).ID
				revoked := make(chan error, 1)
				go func() { revoked <- errorOf(alice.Revoke(ctx, lease)) }()
				// The reads spread the put over the time that the revocation takes.
				for range round % 6 {
					got(root.Get(ctx, key))
				}
				if _, err := root.Put(ctx, key, "", clientv3.WithLease(lease)); err != nil {
					gomega.Expect(err).To(gomega.MatchError(rpctypes.ErrLeaseNotFound))
					must(<-revoked)
					continue
				}
				gomega.Expect(<-revoked).To(gomega.MatchError(rpctypes.ErrPermissionDenied), "alice has deleted %s", key)
				gomega.Expect(got(root.Get(ctx, key)).Kvs).To(gomega.HaveLen(1))
			}
		})
	}
	racing.Wait()

	ginkgo.By("revoking a lease whose keys are alice's")
	got(alice.Revoke(g.ctx(), g.lease))
	g.expectEqual()
}

func expectAuthNoticed(g *guarded) {
	g.follow()
	member := g.target.Members()[0]
	anonymous, watch := anonymousOn(member), g.watches.open(g.client(), 0)
	must(anonymous.read(g.ctx(), true))
	enableAuth(g.fixture, g.onSource())
	got(g.onSource().Put(g.ctx(), string(callerKey), "secret"))
	// What anyone could read before may stay readable for a moment, as on a member that lags.
	g.eventually(func() error {
		reply, err := pb.NewKVClient(anonymous.conn).Range(g.ctx(), &pb.RangeRequest{Key: callerKey, Serializable: true})
		gomega.Expect(reply.GetKvs()).NotTo(gomega.ContainElement(gomega.HaveField("Value", []byte("secret"))), "a read with no login saw a later write")
		return err
	}).Should(beRefusal())
	expectRefused("a client with no login", anonymous.tryAll(g.ctx(), g.lease))

	ginkgo.By("giving Rung a login")
	must(member.Stop(g.ctx()))
	member.Flags = rootLoginFlags(g.fixture)
	must(member.Start())
	alice := newCaller(configAs(member, "alice", alicePassword))
	g.eventually(func() error { return alice.logIn(g.ctx()) }).Should(gomega.Succeed())
	g.eventually(func() error { return alice.read(g.ctx(), false) }).Should(gomega.Succeed())
	expectRefused("a client with no login", anonymous.tryAll(g.ctx(), g.lease))
	gomega.Expect(watch).NotTo(gomega.Receive(gomega.HaveField("Events", gomega.Not(gomega.BeEmpty()))), "a watch with no login saw a later write")
}
