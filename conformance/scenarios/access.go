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

	"github.com/rungkv/rung/conformance/cluster"
)

const alicePassword = "wonderland"

// addAlice adds a user whose role, "app", may read and write under /app/.
func (w *world) addAlice() {
	ginkgo.GinkgoHelper()
	root := w.client()
	got(root.RoleAdd(w.step(), "app"))
	got(root.RoleGrantPermission(w.step(), "app", "/app/", "/app0", clientv3.PermissionType(clientv3.PermReadWrite)))
	got(root.UserAdd(w.step(), "alice", alicePassword))
	got(root.UserGrantRole(w.step(), "alice", "app"))
}

func (w *world) dialAsAlice(m *cluster.Member) *clientv3.Client {
	ginkgo.GinkgoHelper()
	config := m.ClientConfig()
	config.Username, config.Password = "alice", alicePassword
	return w.dial(config)
}

// putWithToken writes through a connection that cannot log in again, which
// etcd's client would do unseen.
func (w *world) putWithToken(m *cluster.Member, token, key string) error {
	ginkgo.GinkgoHelper()
	conn := got(grpc.NewClient(strings.TrimPrefix(m.ClientURL(), "http://"), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer func() { _ = conn.Close() }()
	ctx := metadata.AppendToOutgoingContext(w.step(), rpctypes.TokenFieldNameGRPC, token)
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
	outlivesRestarts := func(w *world, from cluster.Release, options ...option) (token string) {
		c := w.start(from, append(options, withAuth)...)
		w.addAlice()
		token = got(w.client().Authenticate(w.step(), "alice", alicePassword)).Token
		expectValid := func() {
			for _, m := range c.Members() {
				must(w.putWithToken(m, token, "/app/key"))
				gomega.Expect(w.putWithToken(m, token, "/other")).To(gomega.MatchError(rpctypes.ErrPermissionDenied))
				gomega.Expect(w.putWithToken(m, "x"+token, "/app/key")).To(gomega.MatchError(rpctypes.ErrInvalidAuthToken))
			}
		}
		expectValid()
		w.roll(s.newest())
		expectValid()
		c.Kill()
		must(c.Start(w.step()))
		got(c.Join(w.step(), w.settings(s.newest()), cluster.Voter))
		expectValid()
		return token
	}

	// Not for etcd, which loses simple tokens at a restart.
	s.spec("takes a simple token on every member, through an upgrade, a kill and a join, until the password changes", tags(Quick), func(w *world) {
		token := outlivesRestarts(w, s.oldest())
		got(w.client().UserChangePassword(w.step(), "alice", "another"))
		for _, m := range w.cluster.Members() {
			must(m.AwaitReady(w.step()))
			gomega.Expect(w.putWithToken(m, token, "/app/key")).To(gomega.MatchError(rpctypes.ErrInvalidAuthToken))
		}
	})

	s.spec("takes a JWT on every member, through restarts, a kill and a join", tags(Etcd), func(w *world) {
		signer := got(cluster.NewAuthority(filepath.Join(w.dir, "jwt")))
		token := outlivesRestarts(w, s.newest(), withFlags("--auth-token=jwt,sign-method=ES256,ttl=1h,priv-key="+signer.KeyFile))
		gomega.Expect(strings.Split(token, ".")).To(gomega.HaveLen(3))
	})
}

func (s *suite) permissionSpec() {
	s.spec("applies range permissions inside nested transactions, watches and leases", tags(Quick, Etcd), func(w *world) {
		m := w.startSingle(withAuth)
		w.addAlice()
		alice, denied := w.dialAsAlice(m), gomega.MatchError(rpctypes.ErrPermissionDenied)
		secretLease := got(w.client().Grant(w.step(), 3600)).ID
		revision := w.store("/secret", "value", clientv3.WithLease(secretLease))

		// nested hides an operation two levels down, in a branch that is not taken.
		nested := func(op clientv3.Op) error {
			inner := clientv3.OpTxn(nil, nil, []clientv3.Op{op})
			return errorOf(alice.Txn(w.step()).Then(clientv3.OpPut("/app/outer", ""), clientv3.OpTxn(nil, []clientv3.Op{inner}, nil)).Commit())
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
		gomega.Expect(errorOf(alice.Revoke(w.step(), secretLease))).To(denied)
		gomega.Expect(errorOf(alice.KeepAliveOnce(w.step(), secretLease))).To(denied)
		gomega.Expect(errorOf(alice.TimeToLive(w.step(), secretLease, clientv3.WithAttachedKeys()))).To(denied)
		gomega.Expect(got(w.readFrom(m, "/secret")).Header.Revision).To(gomega.Equal(revision), "a denied request wrote")

		for _, tooWide := range []clientv3.OpOption{clientv3.WithRange("/app1"), clientv3.WithFromKey()} {
			refusal := w.nextResponse(alice.Watch(w.step(), "/app/", tooWide))
			gomega.Expect(refusal.Err()).To(gomega.MatchError(gomega.ContainSubstring("permission denied")))
		}
		must(nested(clientv3.OpPut("/app/inner", "")))
		events := w.nextResponse(alice.Watch(w.step(), "/app/", clientv3.WithPrefix(), clientv3.WithRev(1))).Events
		gomega.Expect(events).To(gomega.ConsistOf(gomega.HaveField("Kv.Key", []byte("/app/outer"))))
	})
}

func (s *suite) rootOnlySpec() {
	s.spec("lets only root hold, finalize and downgrade", tags(Quick), func(w *world) {
		m := w.startSingle(withTLS, withAuth)
		w.addAlice()
		connection := slices.DeleteFunc(w.cluster.ClientFlags(), func(flag string) bool { return strings.HasPrefix(flag, "--user=") })
		rungctl := func(command string, user ...string) cluster.Exit {
			args := slices.Concat(strings.Fields(command), connection, user, []string{"--command-timeout=1m", "--dial-timeout=1m"})
			return got(w.cluster.RunTool(w.step(), cluster.Command{Path: s.Rungctl, Args: args}))
		}
		for _, command := range []string{"hold", "finalize", "downgrade " + string(s.oldest()), "downgrade --cancel"} {
			ginkgo.By("running rungctl " + command)
			before := got(m.Versions(w.step()))
			gomega.Expect(rungctl(command, "--user=alice:"+alicePassword)).To(exitWith(1, "permission denied"))
			gomega.Expect(rungctl(command)).To(exitWith(1, "user name not found"), "with only a certificate, which names no user")
			gomega.Expect(m.Versions(w.step())).To(gomega.Equal(before))
			gomega.Expect(rungctl(command, fmt.Sprintf("--user=%s:%s", cluster.RootUser, cluster.RootPassword))).To(gomega.HaveField("Code", 0))
		}
		w.awaitSettled(s.newest())
		gomega.Expect(errorOf(w.dialAsAlice(m).Downgrade(w.step(), clientv3.DowngradeEnable, string(s.releases[len(s.releases)-2])))).
			To(gomega.MatchError(rpctypes.ErrPermissionDenied))
	})
}
