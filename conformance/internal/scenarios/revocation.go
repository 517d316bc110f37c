package scenarios

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/coder/websocket"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/internal/cluster"
)

func (s *suite) revocationSpecs() {
	s.revokedWatchSpecs()
	s.revokedStreamSpecs()

	s.spec("lets root back up, hash and defragment a learner", tags(Quick), func(f *fixture) {
		f.setup.startSingle(withAuth)
		f.kv.put("key", "value")
		learner := got(f.cluster.Join(f.ctx(), f.settings(s.newest()), cluster.Learner))
		root := f.dial(learner.ClientConfig())
		got(root.Defragment(f.ctx(), learner.ClientURL()))
		got(root.HashKV(f.ctx(), learner.ClientURL(), 0))
		backup := got(root.SnapshotWithVersion(f.ctx())).Snapshot
		gomega.Expect(io.ReadAll(backup)).NotTo(gomega.BeEmpty())
		must(backup.Close())
	})
}

func openWatch(f *fixture, client *clientv3.Client, key string) clientv3.WatchChan {
	ginkgo.GinkgoHelper()
	watch := client.Watch(f.specContext, key, clientv3.WithCreatedNotify())
	must(f.watches.next(watch).Err())
	return watch
}

func (s *suite) revokedWatchSpecs() {
	s.spec("ends a watch with its permission or its login, and says why", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle(withAuth)
		root, ctx := f.client(), f.ctx()
		for _, c := range []struct {
			what   string
			revoke func() error
			want   error
		}{
			{"the permission", func() error { return errorOf(root.RoleRevokePermission(ctx, "app", "/app/", "/app0")) }, rpctypes.ErrPermissionDenied},
			{"the user's role", func() error { return errorOf(root.UserRevokeRole(ctx, "alice", "app")) }, rpctypes.ErrPermissionDenied},
			{"the role", func() error { return errorOf(root.RoleDelete(ctx, "app")) }, rpctypes.ErrPermissionDenied},
			{"the password", func() error { return errorOf(root.UserChangePassword(ctx, "alice", "another")) }, rpctypes.ErrAuthFailed},
			{"the user", func() error { return errorOf(root.UserDelete(ctx, "alice")) }, rpctypes.ErrAuthFailed},
		} {
			ginkgo.By("taking away " + c.what)
			addAlice(f)
			f.kv.put("/other", "")
			watch := openWatch(f, dialAsAlice(f, m), "/app/key")
			must(c.revoke())
			f.kv.put("/app/key", "secret")
			last := f.watches.next(watch)
			gomega.Expect(last.Events).To(gomega.BeEmpty())
			gomega.Expect(last.Err()).To(gomega.MatchError(c.want))
			// One of the two may be gone already.
			_, _ = root.UserDelete(ctx, "alice")
			_, _ = root.RoleDelete(ctx, "app")
		}
	})

	s.spec("ends an anonymous watch when auth is enabled, and resumes one that has a password", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle()
		addAlice(f)
		root := f.client()
		anonymous, named := openWatch(f, root, "/app/key"), openWatch(f, dialAsAlice(f, m), "/app/key")
		got(root.UserAdd(f.ctx(), cluster.RootUser, cluster.RootPassword))
		got(root.UserGrantRole(f.ctx(), cluster.RootUser, "root"))
		got(root.AuthEnable(f.ctx()))
		got(dialAsAlice(f, m).Put(f.ctx(), "/app/key", "secret"))
		gomega.Expect(f.watches.next(anonymous).Err()).To(gomega.MatchError(gomega.ContainSubstring("user name is empty")))
		gomega.Expect(f.watches.next(named).Events).To(gomega.HaveLen(1))
	})

	s.spec("keeps a permitted watch through the expiry of its token, and the end of another on its stream", nil, func(f *fixture) {
		m := f.setup.startSingle(withAuth, withFlags("--auth-token-ttl=3"))
		addAlice(f)
		root := f.client()
		got(root.RoleGrantPermission(f.ctx(), "app", "/lent", "", clientv3.PermissionType(clientv3.PermRead)))
		// etcd's client would log in again and resume unseen, so this one has only a token.
		token := got(root.Authenticate(f.ctx(), "alice", alicePassword)).Token
		unused := got(root.Authenticate(f.ctx(), "alice", alicePassword)).Token
		stream := got(pb.NewWatchClient(f.dial(clientv3.Config{Endpoints: []string{m.ClientURL()}, Token: token}).ActiveConnection()).Watch(f.ctx()))
		for _, key := range []string{"/app/key", "/lent"} {
			must(stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte(key)}}}))
			gomega.Expect(got(stream.Recv()).CancelReason).To(gomega.BeEmpty())
		}
		gomega.Eventually(func() error { return putWithToken(f, m, unused, "/app/other") }).WithContext(f.ctx()).WithPolling(4*time.Second).
			Should(gomega.MatchError(rpctypes.ErrInvalidAuthToken), "each use extends the token, so the polls are further apart than it lasts")

		got(root.RoleRevokePermission(f.ctx(), "app", "/lent", ""))
		f.kv.put("/lent", "secret")
		f.kv.put("/app/key", "value")
		gomega.Expect(stream.Recv()).To(gomega.And(
			gomega.HaveField("WatchId", int64(1)), gomega.HaveField("Canceled", true), gomega.HaveField("CancelReason", gomega.ContainSubstring("permission denied"))))
		gomega.Expect(got(stream.Recv()).Events).To(gomega.ConsistOf(gomega.HaveField("Kv.Value", []byte("value"))))
	})
}

func (s *suite) revokedStreamSpecs() {
	s.spec("ends the gateway's watches, observers and waiting calls with their permission", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle(withAuth)
		addAlice(f)
		token := got(f.client().Authenticate(f.ctx(), "alice", alicePassword)).Token
		encode := base64.StdEncoding.EncodeToString
		const leader = "/app/line/first"
		f.kv.put(leader, "value")
		line := fmt.Sprintf(`{"name":%q}`, encode([]byte("/app/line")))
		watch := fmt.Sprintf(`{"create_request":{"key":%q}}`, encode([]byte(leader)))
		overWebSocket := func(path, request string) *bufio.Reader {
			socket, _, err := websocket.Dial(f.ctx(), m.ClientURL()+path, &websocket.DialOptions{HTTPHeader: http.Header{"Authorization": {token}}})
			must(err)
			ginkgo.DeferCleanup(func() { _ = socket.CloseNow() })
			must(socket.Write(f.ctx(), websocket.MessageText, []byte(request)))
			return bufio.NewReader(websocket.NetConn(f.ctx(), socket, websocket.MessageText))
		}
		calls := map[string]*bufio.Reader{
			"a watch": f.http.postJSON(m, token, "/v3/watch", watch), "a watch on a WebSocket": overWebSocket("/v3/watch", watch),
			"an observer": f.http.postJSON(m, token, "/v3/election/observe", line),
		}
		for _, stream := range calls {
			got(stream.Peek(1))
		}
		calls["a lock"], calls["a campaign"] = overWebSocket("/v3/lock/lock", line), overWebSocket("/v3/election/campaign", line)
		f.eventually(func() int64 { return got(f.client().Get(f.ctx(), "/app/line/", clientv3.WithPrefix())).Count }).Should(gomega.BeEquivalentTo(3))

		got(f.client().UserRevokeRole(f.ctx(), "alice", "app"))
		f.kv.put(leader, "secret")
		for what, call := range calls {
			answers := string(got(io.ReadAll(call)))
			gomega.Expect(answers).To(gomega.ContainSubstring("permission denied"), what)
			gomega.Expect(answers).NotTo(gomega.ContainSubstring(encode([]byte("secret"))), what)
		}
	})

	s.spec("ends a backup, a streamed range, a watch of history and renewals when their user is made anew", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle(withAuth)
		root, ctx := f.client(), f.ctx()
		addAdmin := func() {
			got(root.UserAdd(ctx, "admin", "password"))
			got(root.UserGrantRole(ctx, "admin", "root"))
		}
		addAdmin()
		lease := f.kv.leaseWithoutRenewal("leased", longTTL)
		for i := range 8 {
			f.kv.put(fmt.Sprint("key", i), incompressible(1<<20))
		}
		// With a small window, the member cannot finish a stream that is not being read.
		conn := f.dial(clientv3.Config{
			Endpoints: []string{m.ClientURL()}, Token: got(root.Authenticate(ctx, "admin", "password")).Token,
			DialOptions: []grpc.DialOption{grpc.WithStaticStreamWindowSize(64 << 10)},
		}).ActiveConnection()
		backup := got(pb.NewMaintenanceClient(conn).Snapshot(ctx, new(pb.SnapshotRequest)))
		keys := got(pb.NewKVClient(conn).RangeStream(ctx, &pb.RangeRequest{Key: []byte("key"), RangeEnd: []byte("kez")}))
		nextValue := watchFromTheStart(f, conn, "key0")
		renewals := got(pb.NewLeaseClient(conn).LeaseKeepAlive(ctx))
		renew := func() error {
			must(renewals.Send(&pb.LeaseKeepAliveRequest{ID: int64(lease)}))
			return errorOf(renewals.Recv())
		}
		got(backup.Recv())
		got(keys.Recv())
		got(nextValue())
		must(renew())

		got(root.UserDelete(ctx, "admin"))
		addAdmin()
		f.kv.put("key0", "secret")
		ended := gomega.MatchError(gomega.ContainSubstring("invalid auth token"))
		gomega.Expect(endOf(backup)).To(ended)
		gomega.Expect(endOf(keys)).To(ended)
		gomega.Expect(nextValue()).Error().To(ended)
		gomega.Expect(renew()).To(ended)
	})
}

// endOf reads a stream to its end, which is io.EOF if it was whole.
func endOf[Message any](stream grpc.ServerStreamingClient[Message]) error {
	for {
		if _, err := stream.Recv(); err != nil {
			return err
		}
	}
}
