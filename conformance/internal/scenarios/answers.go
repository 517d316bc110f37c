package scenarios

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/coder/websocket"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding/gzip"

	"github.com/rungkv/rung/internal/cluster"
)

// answerSpecs cover what other clients than etcd's own rely on, and the small print of answers.
func (s *suite) answerSpecs() {
	s.spec("answers a revocation with the revision at which it applied", tags(Etcd, Quick), func(f *fixture) {
		f.setup.startSingle()
		ctx, stop := context.WithCancel(f.ctx())
		var writers sync.WaitGroup
		defer writers.Wait()
		defer stop()
		client := f.client()
		for range 8 {
			writers.Go(func() {
				for errorOf(client.Put(ctx, "other", "")) == nil {
				}
			})
		}
		events := client.Watch(ctx, "leased", clientv3.WithFilterPut(), clientv3.WithRev(1))
		for range 50 {
			revoked := got(client.Revoke(ctx, f.kv.leaseWithoutRenewal("leased", longTTL)))
			gomega.Expect(revoked.Header.Revision).To(gomega.Equal(f.watches.next(events).Events[0].Kv.ModRevision))
		}
	})

	s.spec("gives one hash for a revision before and after compacting at it", tags(Etcd), func(f *fixture) {
		m := f.setup.startSingle()
		for range 3 {
			f.kv.put("k", "1")
			f.kv.put("k", "2")
			deleted := got(f.client().Delete(f.ctx(), "k")).Header.Revision
			f.kv.put("k", "3")
			hash := func() uint32 { return got(f.client().HashKV(f.ctx(), m.ClientURL(), deleted)).Hash }
			before := hash()
			got(f.client().Compact(f.ctx(), deleted, clientv3.WithCompactPhysical()))
			gomega.Expect(hash()).To(gomega.Equal(before))
		}
	})

	s.spec("gives the lease of a key without its value", nil, func(f *fixture) {
		f.setup.startSingle()
		lease := f.kv.leaseWithoutRenewal("leased", longTTL)
		kv := got(f.client().Get(f.ctx(), "leased", clientv3.WithKeysOnly())).Kvs[0]
		gomega.Expect(kv.Lease).To(gomega.BeEquivalentTo(lease))
		gomega.Expect(kv.Value).To(gomega.BeEmpty())
	})

	s.spec("answers compressed calls and streams", tags(Etcd), func(f *fixture) {
		f.setup.startSingle()
		conn, compressed := f.client().ActiveConnection(), grpc.UseCompressor(gzip.Name)
		got(pb.NewKVClient(conn).Put(f.ctx(), &pb.PutRequest{Key: []byte("k"), Value: []byte("v")}, compressed))
		gomega.Expect(watchFromTheStart(f, conn, "k", compressed)()).To(gomega.Equal("v"))
	})

	s.spec("shows a member's name as text", nil, func(f *fixture) {
		m := f.setup.create(s.newest(), func(c *cluster.Config) {
			c.Members = c.Members[:1]
			c.Members[0].Name = "a\x1b[2J\tb"
		}).Members()[0]
		f.members.restart(m)
		status := succeeds(f.ctl.run("status"))
		must(m.Stop(f.ctx()))
		for _, output := range []string{status, succeeds(f.offline.run(m, "inspect")), m.Log()} {
			gomega.Expect(output).To(gomega.ContainSubstring(`[2J\tb`))
			gomega.Expect(output).NotTo(gomega.ContainSubstring("\x1b"))
		}
	})

	s.webSocketSpecs()
	s.protocolSpecs()
	s.anonymousSpecs()
	s.revocationSpecs()
}

// watchFromTheStart returns a function that awaits the next value of a key.
func watchFromTheStart(f *fixture, conn *grpc.ClientConn, key string, options ...grpc.CallOption) func() (string, error) {
	stream := got(pb.NewWatchClient(conn).Watch(f.ctx(), options...))
	create := &pb.WatchCreateRequest{Key: []byte(key), StartRevision: 1}
	must(stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}))
	return func() (string, error) {
		for {
			if response, err := stream.Recv(); err != nil {
				return "", err
			} else if len(response.Events) > 0 {
				return string(response.Events[0].Kv.Value), nil
			}
		}
	}
}

func (s *suite) webSocketSpecs() {
	dial := func(f *fixture, m *cluster.Member, path string, options *websocket.DialOptions) (*websocket.Conn, error) {
		socket, _, err := websocket.Dial(f.ctx(), m.ClientURL()+path, options)
		if err == nil {
			ginkgo.DeferCleanup(func() { _ = socket.CloseNow() })
		}
		return socket, err
	}
	next := func(f *fixture, socket *websocket.Conn) (string, error) {
		_, message, err := socket.Read(f.ctx())
		return string(message), err
	}
	ask := func(f *fixture, socket *websocket.Conn, request string) string {
		must(socket.Write(f.ctx(), websocket.MessageText, []byte(request)))
		return got(next(f, socket))
	}

	s.spec("serves a watch over a WebSocket, and ends it at a stop", tags(Etcd, Quick), func(f *fixture) {
		m := f.setup.startSingle()
		socket := got(dial(f, m, "/v3/watch", nil))
		for _, key := range []string{"YQ==", "Yg=="} {
			gomega.Expect(ask(f, socket, `{"create_request":{"key":"`+key+`"}}`)).To(gomega.ContainSubstring(`"created":true`))
		}
		f.kv.put("b", "v")
		gomega.Expect(next(f, socket)).To(gomega.ContainSubstring(`"value":"dg=="`))
		must(m.Stop(f.ctx()))
		f.eventually(func() error { return errorOf(next(f, socket)) }).ShouldNot(gomega.Succeed())
	})

	s.spec("holds a WebSocket to its token, its origin and the size of a request", nil, func(f *fixture) {
		m := f.setup.startSingle(withAuth, withFlags("--cors=http://good.test", "--max-request-bytes=1000"))
		const put = `{"key":"aw=="}`
		gomega.Expect(ask(f, got(dial(f, m, "/v3/kv/put", nil)), put)).To(gomega.ContainSubstring("user name is empty"))
		token := got(f.client().Authenticate(f.ctx(), cluster.RootUser, cluster.RootPassword)).Token
		from := func(origin string) *websocket.DialOptions {
			return &websocket.DialOptions{Subprotocols: []string{"Bearer", token}, HTTPHeader: http.Header{"Origin": {origin}}}
		}
		gomega.Expect(ask(f, got(dial(f, m, "/v3/kv/put", from("http://good.test"))), put)).To(gomega.ContainSubstring(`"revision":"2"`))
		gomega.Expect(dial(f, m, "/v3/kv/put", from("http://other.test"))).Error().To(gomega.MatchError(gomega.ContainSubstring("403")))
		large := fmt.Sprintf(`{"key":"%s"}`, strings.Repeat("A", 4000))
		gomega.Expect(ask(f, got(dial(f, m, "/v3/kv/put", from("http://good.test"))), large)).To(gomega.ContainSubstring("too large"))
	})
}

func (s *suite) protocolSpecs() {
	s.spec("serves gRPC to a client that offers HTTP/1.1 too, as the user of its certificate", tags(Etcd, Quick), func(f *fixture) {
		m := f.setup.startSingle(withTLS, withAuth)
		connect := func(user string) *grpc.ClientConn {
			config := f.cluster.Authority().ClientTLS(got(f.cluster.Authority().Issue(user)))
			config.NextProtos = []string{"h2", "http/1.1"}
			conn := got(grpc.NewClient(got(url.Parse(m.ClientURL())).Host, grpc.WithTransportCredentials(needingH2{credentials.NewTLS(config)})))
			ginkgo.DeferCleanup(conn.Close)
			return conn
		}
		put := func(conn *grpc.ClientConn, value string) error {
			return errorOf(pb.NewKVClient(conn).Put(f.ctx(), &pb.PutRequest{Key: []byte("k"), Value: []byte(value)}))
		}
		gomega.Expect(put(connect("stranger"), "")).To(gomega.MatchError(gomega.ContainSubstring("permission denied")))
		root, large := connect(cluster.RootUser), incompressible(1<<20)
		ginkgo.By("opening more streams than Go's HTTP/2 client assumes that a server takes")
		renewing, stopRenewing := context.WithCancel(f.ctx())
		for range 1001 {
			stream := got(pb.NewLeaseClient(root).LeaseKeepAlive(renewing))
			must(stream.Send(&pb.LeaseKeepAliveRequest{ID: 1}))
			got(stream.Recv())
		}
		stopRenewing()
		ginkgo.By("carrying a large value, and stopping")
		next := watchFromTheStart(f, root, "k")
		must(put(root, large))
		gomega.Expect(got(next()) == large).To(gomega.BeTrue())
		f.http.expectPage(m.ClientURL()+"/health", http.StatusOK)
		must(m.Stop(f.ctx()))
		gomega.Expect(next()).Error().To(gomega.HaveOccurred())
	})
}

// needingH2 fails if the server chooses anything but h2, as gRPC's libraries do in
// other languages.
type needingH2 struct {
	credentials.TransportCredentials
}

func (n needingH2) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := n.TransportCredentials.ClientHandshake(ctx, authority, raw)
	if secure, ok := info.(credentials.TLSInfo); ok && secure.State.NegotiatedProtocol != "h2" {
		return nil, nil, errors.Join(fmt.Errorf("the server chose %q", secure.State.NegotiatedProtocol), conn.Close())
	}
	return conn, info, err
}
