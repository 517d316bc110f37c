package scenarios

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/rungkv/rung/internal/cluster"
)

const alicePassword = "wonderland"

// addAlice adds a user whose role, "app", may read and write under /app/.
func addAlice(f *fixture) {
	ginkgo.GinkgoHelper()
	root := f.client()
	got(root.RoleAdd(f.ctx(), "app"))
	got(root.RoleGrantPermission(f.ctx(), "app", "/app/", "/app0", clientv3.PermissionType(clientv3.PermReadWrite)))
	got(root.UserAdd(f.ctx(), "alice", alicePassword))
	got(root.UserGrantRole(f.ctx(), "alice", "app"))
}

func dialAsAlice(f *fixture, m *cluster.Member) *clientv3.Client {
	ginkgo.GinkgoHelper()
	config := m.ClientConfig()
	config.Username, config.Password = "alice", alicePassword
	return f.dial(config)
}

// putWithToken writes through a connection that cannot log in again, which
// etcd's client would do unseen.
func putWithToken(f *fixture, m *cluster.Member, token, key string) error {
	ginkgo.GinkgoHelper()
	conn := got(grpc.NewClient(strings.TrimPrefix(m.ClientURL(), "http://"), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer func() { _ = conn.Close() }()
	ctx := metadata.AppendToOutgoingContext(f.ctx(), rpctypes.TokenFieldNameGRPC, token)
	_, err := pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: []byte(key)}, grpc.WaitForReady(true))
	return rpctypes.Error(err)
}

func (s *suite) accessSpecs() {
	s.tokenSpecs()
	s.permissionSpec()
	if s.Rungctl != "" && len(s.releases) > 1 {
		s.rootOnlySpec()
	}
}

func (s *suite) tokenSpecs() {
	outlivesRestarts := func(f *fixture, from cluster.Release, options ...option) (token string) {
		c := f.setup.start(from, append(options, withAuth)...)
		addAlice(f)
		token = got(f.client().Authenticate(f.ctx(), "alice", alicePassword)).Token
		expectValid := func() {
			for _, m := range c.Members() {
				must(putWithToken(f, m, token, "/app/key"))
				gomega.Expect(putWithToken(f, m, token, "/other")).To(gomega.MatchError(rpctypes.ErrPermissionDenied))
				gomega.Expect(putWithToken(f, m, "x"+token, "/app/key")).To(gomega.MatchError(rpctypes.ErrInvalidAuthToken))
			}
		}
		expectValid()
		f.versions.roll(s.newest())
		expectValid()
		c.Kill()
		must(c.Start(f.ctx()))
		got(c.Join(f.ctx(), f.settings(s.newest()), cluster.Voter))
		expectValid()
		return token
	}

	// Not for etcd, which loses simple tokens at a restart.
	s.spec("takes a simple token on every member, through an upgrade, a kill and a join, until the password changes", tags(Quick), func(f *fixture) {
		token := outlivesRestarts(f, s.oldest())
		got(f.client().UserChangePassword(f.ctx(), "alice", "another"))
		for _, m := range f.cluster.Members() {
			must(m.AwaitReady(f.ctx()))
			gomega.Expect(putWithToken(f, m, token, "/app/key")).To(gomega.MatchError(rpctypes.ErrInvalidAuthToken))
		}
	})

	s.spec("takes a JWT on every member, through restarts, a kill and a join", tags(Etcd), func(f *fixture) {
		signer := got(cluster.NewAuthority(filepath.Join(f.dir, "jwt")))
		token := outlivesRestarts(f, s.newest(), withFlags("--auth-token=jwt,sign-method=ES256,ttl=1h,priv-key="+signer.KeyFile))
		gomega.Expect(strings.Split(token, ".")).To(gomega.HaveLen(3))
	})
}

func (s *suite) permissionSpec() {
	s.spec("applies range permissions inside nested transactions, watches and leases", tags(Quick, Etcd), func(f *fixture) {
		m := f.setup.startSingle(withAuth)
		addAlice(f)
		alice, denied := dialAsAlice(f, m), gomega.MatchError(rpctypes.ErrPermissionDenied)
		secretLease := got(f.client().Grant(f.ctx(), 3600)).ID
		revision := f.kv.put("/secret", "value", clientv3.WithLease(secretLease))

		// nested hides an operation two levels down, in a branch that is not taken.
		nested := func(op clientv3.Op) error {
			inner := clientv3.OpTxn(nil, nil, []clientv3.Op{op})
			return errorOf(alice.Txn(f.ctx()).Then(clientv3.OpPut("/app/outer", ""), clientv3.OpTxn(nil, []clientv3.Op{inner}, nil)).Commit())
		}
		for what, op := range map[string]clientv3.Op{
			"a get":                    clientv3.OpGet("/secret"),
			"a put":                    clientv3.OpPut("/secret", ""),
			"a delete":                 clientv3.OpDelete("/secret"),
			"a range that runs over":   clientv3.OpGet("/app/", clientv3.WithRange("/app1")),
			"a range with no end":      clientv3.OpGet("/app/", clientv3.WithFromKey()),
			"a compare":                clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Value("/secret"), "=", "value")}, nil, nil),
			"a put on another's lease": clientv3.OpPut("/app/inner", "", clientv3.WithLease(secretLease)),
		} {
			gomega.Expect(nested(op)).To(denied, what)
		}
		gomega.Expect(errorOf(alice.Revoke(f.ctx(), secretLease))).To(denied)
		gomega.Expect(errorOf(alice.KeepAliveOnce(f.ctx(), secretLease))).To(denied)
		gomega.Expect(errorOf(alice.TimeToLive(f.ctx(), secretLease, clientv3.WithAttachedKeys()))).To(denied)
		gomega.Expect(got(f.kv.readFrom(m, "/secret")).Header.Revision).To(gomega.Equal(revision), "a denied request wrote")

		for _, tooWide := range []clientv3.OpOption{clientv3.WithRange("/app1"), clientv3.WithFromKey()} {
			refusal := f.watches.next(alice.Watch(f.ctx(), "/app/", tooWide))
			gomega.Expect(refusal.Err()).To(gomega.MatchError(gomega.ContainSubstring("permission denied")))
		}
		must(nested(clientv3.OpPut("/app/inner", "")))
		events := f.watches.next(alice.Watch(f.ctx(), "/app/", clientv3.WithPrefix(), clientv3.WithRev(1))).Events
		gomega.Expect(events).To(gomega.ConsistOf(gomega.HaveField("Kv.Key", []byte("/app/outer"))))
	})
}

func (s *suite) rootOnlySpec() {
	s.spec("lets only root hold, finalize and downgrade", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle(withTLS, withAuth)
		addAlice(f)
		connection := slices.DeleteFunc(f.cluster.ClientFlags(), func(flag string) bool { return strings.HasPrefix(flag, "--user=") })
		rungctl := func(command string, user ...string) cluster.Exit {
			args := slices.Concat(strings.Fields(command), connection, user, []string{"--command-timeout=1m", "--dial-timeout=1m"})
			return got(f.cluster.RunTool(f.ctx(), cluster.Command{Path: s.Rungctl, Args: args}))
		}
		for _, command := range []string{"hold", "finalize", "downgrade " + string(s.oldest()), "downgrade --cancel"} {
			ginkgo.By("running rungctl " + command)
			before := got(m.Versions(f.ctx()))
			gomega.Expect(rungctl(command, "--user=alice:"+alicePassword)).To(exitWith(1, "permission denied"))
			gomega.Expect(rungctl(command)).To(exitWith(1, "user name not found"), "with only a certificate, which names no user")
			gomega.Expect(m.Versions(f.ctx())).To(gomega.Equal(before))
			gomega.Expect(rungctl(command, fmt.Sprintf("--user=%s:%s", cluster.RootUser, cluster.RootPassword))).To(gomega.HaveField("Code", 0))
		}
		f.versions.awaitSettled(s.newest())
		gomega.Expect(errorOf(dialAsAlice(f, m).Downgrade(f.ctx(), clientv3.DowngradeEnable, string(s.releases[len(s.releases)-2])))).
			To(gomega.MatchError(rpctypes.ErrPermissionDenied))
	})
}
