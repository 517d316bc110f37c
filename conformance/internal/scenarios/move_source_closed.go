package scenarios

import (
	"context"
	"encoding/base64"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/internal/cluster"
)

// What a closing does not refuse.
var (
	// A permission is for keys, so anyone with a name may use a lease that has none.
	keylessLeases = []string{"a grant", "a keyless renewal", "a keyless renewal on an open stream", "a keyless revocation"}
	// etcd finds that a JWT is outdated only where it checks a key's permissions, and root
	// keeps its role.
	rootsDuties = []string{"a backup", "a change of roles", "a compaction", "a renewal", "a renewal on an open stream", "a revocation"}
	allKeys     = []string{"a read", "a serializable read", "a transaction", "a watch", "a put", "a delete"}
)

// closedSourceSpecs show what a closing refuses, and what it cannot. They close the source
// with etcd's own calls, and not with Rung's code.
func (s *suite) closedSourceSpecs(spec func(string, func(*fixture, *cluster.Member), ...option)) {
	const openWatch = "an open watch"
	onEtcd := func(requests ...string) []string {
		if s.Control {
			return requests
		}
		return nil
	}
	// etcd checks a watch only when it is created.
	anyone := onEtcd(openWatch)
	named := slices.Concat(anyone, keylessLeases)

	spec("once closed, refuses a client with no login", func(f *fixture, m *cluster.Member) {
		expectShutOut(f, m, forgotten{"nobody", anonymousOn(m), anyone})
	})
	spec("once closed, refuses simple tokens that were issued before", func(f *fixture, m *cluster.Member) {
		addAlice(f)
		expectShutOut(f, m,
			forgotten{"alice", callerAs(f, m, "alice", alicePassword), anyone},
			forgotten{"root", callerAs(f, m, cluster.RootUser, cluster.RootPassword), anyone})
	}, withAuth)
	spec("once closed, refuses keys to JWTs that were issued before", func(f *fixture, m *cluster.Member) {
		addAlice(f)
		expectShutOut(f, m,
			forgotten{"alice", callerAs(f, m, "alice", alicePassword), onEtcd(named...)},
			forgotten{"root", callerAs(f, m, cluster.RootUser, cluster.RootPassword), onEtcd(slices.Concat(named, rootsDuties)...)})
	}, withAuth, withJWT)
	spec("once closed, refuses keys to every certificate but one named root", func(f *fixture, m *cluster.Member) {
		addAlice(f)
		got(f.client().UserAdd(f.ctx(), operator, "unused"))
		got(f.client().UserGrantRole(f.ctx(), operator, "root"))
		expectShutOut(f, m,
			forgotten{"alice", byName(f, m, "alice"), named},
			forgotten{operator, byName(f, m, operator), named},
			forgotten{"root", byName(f, m, cluster.RootUser), slices.Concat([]string{openWatch}, keylessLeases, rootsDuties, allKeys)})
	}, withAuth, withTLS)
	spec("once closed, refuses keys to a certificate that names no user", func(f *fixture, m *cluster.Member) {
		expectShutOut(f, m, forgotten{"a stranger", byName(f, m, "kube-apiserver"), named})
	}, withTLS)
	spec("ignores an invalid token while auth is off, and then refuses it even with root's certificate", expectInvalidTokenRefused, withTLS)
}

// byName returns a client that has only a certificate.
func byName(f *fixture, m *cluster.Member, name string) *caller {
	ginkgo.GinkgoHelper()
	config, authority := configAs(m, "", ""), f.cluster.Authority()
	config.TLS = authority.ClientTLS(got(authority.Issue(name)))
	return newCaller(config)
}

// closeByHand locks every user but a new one, as whom it returns a client.
func closeByHand(f *fixture, m *cluster.Member) *caller {
	ginkgo.GinkgoHelper()
	const user, key = "mover", "key"
	admin := f.client()
	users, on := got(admin.UserList(f.ctx())).Users, got(admin.AuthStatus(f.ctx())).Enabled
	got(admin.UserAdd(f.ctx(), user, key))
	got(admin.UserGrantRole(f.ctx(), user, "root"))
	if !on {
		enableAuth(f, admin)
		users = append(users, cluster.RootUser)
	}
	mover := callerAs(f, m, user, key)
	client := pb.NewAuthClient(mover.conn)
	for _, name := range users {
		got(client.UserChangePassword(mover.withToken(f.ctx()), &pb.AuthUserChangePasswordRequest{Name: name, HashedPassword: base64.StdEncoding.EncodeToString([]byte("no hash"))}))
		for _, role := range got(client.UserGet(mover.withToken(f.ctx()), &pb.AuthUserGetRequest{Name: name})).Roles {
			if name != cluster.RootUser {
				got(client.UserRevokeRole(mover.withToken(f.ctx()), &pb.AuthUserRevokeRoleRequest{Name: name, Role: role}))
			}
		}
	}
	must(mover.logIn(f.ctx()))
	return mover
}

// forgotten is a client that stays on the source.
type forgotten struct {
	name string
	*caller
	// served lists the requests that the closed source still serves it.
	served []string
}

// openStreams starts a watch and renewals, and returns a use of each.
func (c forgotten) openStreams(ctx context.Context, withKey, keyless clientv3.LeaseID) map[string]func() error {
	ginkgo.GinkgoHelper()
	watch := got(pb.NewWatchClient(c.conn).Watch(c.withToken(ctx)))
	must(watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte("/app/watched")}}}))
	gomega.Expect(got(watch.Recv()).Canceled).To(gomega.BeFalse())
	uses := map[string]func() error{"an open watch": func() error {
		reply, err := watch.Recv()
		if err == nil && len(reply.Events) == 0 {
			return status.Error(codes.Aborted, reply.CancelReason)
		}
		return err
	}}
	for name, lease := range map[string]clientv3.LeaseID{"a renewal on an open stream": withKey, "a keyless renewal on an open stream": keyless} {
		stream := got(pb.NewLeaseClient(c.conn).LeaseKeepAlive(c.withToken(ctx)))
		uses[name] = func() error {
			_ = stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(lease)}) // Recv gives the reason
			return errorOf(stream.Recv())
		}
		must(uses[name]())
	}
	return uses
}

func expectShutOut(f *fixture, m *cluster.Member, clients ...forgotten) {
	withKey := f.kv.leaseWithoutRenewal("/app/leased", longTTL)
	keyless := got(f.client().Grant(f.ctx(), longTTL)).ID
	streams := make([]map[string]func() error, len(clients))
	revocable := make([]clientv3.LeaseID, len(clients))
	for i, c := range clients {
		gomega.Expect(c.tryAll(f.ctx(), withKey)).To(gomega.HaveEach(gomega.Succeed()))
		streams[i] = c.openStreams(f.ctx(), withKey, keyless)
		revocable[i] = got(f.client().Grant(f.ctx(), longTTL)).ID
	}
	mover := closeByHand(f, m)
	must(mover.put(f.ctx(), []byte("/app/watched")))

	for i, c := range clients {
		results, leases, ctx := c.tryAll(f.ctx(), withKey), pb.NewLeaseClient(c.conn), c.withToken(f.ctx())
		for name, use := range streams[i] {
			results[name] = use()
		}
		results["a keyless renewal"] = c.renew(f.ctx(), keyless)
		results["a grant"] = errorOf(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: longTTL}))
		results["a keyless revocation"] = errorOf(leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: int64(revocable[i])}))
		results["a revocation"] = errorOf(leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: int64(withKey)}))
		results["a backup"] = c.backUp(f.ctx())
		results["a compaction"] = errorOf(pb.NewKVClient(c.conn).Compact(ctx, &pb.CompactionRequest{Revision: int64(i + 1)}))
		results["a change of roles"] = errorOf(pb.NewAuthClient(c.conn).RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: "by " + c.name}))
		if c.user != "" {
			results["a login"] = c.logIn(f.ctx())
		}
		for _, request := range c.served {
			gomega.Expect(results).To(gomega.HaveKeyWithValue(request, gomega.BeNil()), "%s of %s was refused", request, c.name)
			delete(results, request)
		}
		expectRefused(c.name, results)
	}
}

// expectInvalidTokenRefused shows how a follower learns with each request that auth was turned on.
func expectInvalidTokenRefused(f *fixture, m *cluster.Member) {
	lease := f.kv.leaseWithoutRenewal("leased", longTTL)
	root := byName(f, m, cluster.RootUser)
	root.token = "no token"
	gomega.Expect(root.tryAll(f.ctx(), lease)).To(gomega.HaveEach(gomega.Succeed()))
	enableAuth(f, f.client())
	expectRefused("root with an invalid token", root.tryAll(f.ctx(), lease))
	gomega.Expect(root.read(f.ctx(), false)).To(gomega.MatchError(rpctypes.ErrGRPCInvalidAuthToken))
	root.token = ""
	gomega.Expect(root.tryAll(f.ctx(), lease)).To(gomega.HaveEach(gomega.Succeed()))
}
