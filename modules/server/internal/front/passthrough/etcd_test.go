package passthrough

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig/tlstest"
	"github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
)

func (b *bench) put(ctx context.Context) error {
	_, err := pb.NewKVClient(b.conn).Put(ctx, sourcetest.Put("key", "value"))
	return err
}

func TestACallKeepsItsMetadataAndStatus(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		sent := metadata.Pairs("token", b.etcd.token, "authorization", "x", "hasleader", "true", "client-api-version", "3.6")
		ctx, cancel := context.WithTimeout(metadata.NewOutgoingContext(t.Context(), sent), time.Minute)
		defer cancel()
		b.etcd.onCall(func(ctx context.Context, _ string) error {
			for key, want := range sent {
				if got := metadata.ValueFromIncomingContext(ctx, key); len(got) != 1 || got[0] != want[0] {
					t.Errorf("%s is %q, want %q", key, got, want)
				}
			}
			return rpctypes.ErrGRPCNoLeader
		})
		wantError(t, b.put(ctx), rpctypes.ErrGRPCNoLeader)
	})
}

func TestACallEndsInEtcdAtItsDeadline(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		defer b.etcd.hold(pb.KV_Put_FullMethodName)()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := b.put(ctx); status.Code(err) != codes.DeadlineExceeded {
			t.Fatalf("got %v", err)
		}
		if synctest.Wait(); b.etcd.open.Load() != 0 {
			t.Error("the call is still open in etcd")
		}
	})
}

func TestATokenThatGRPCWillNotSendIsStillABadToken(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs("token", "caf\xc3\xa9"))
		wantError(t, b.RequireUser(ctx), rpctypes.ErrGRPCInvalidAuthToken)
	})
}

func TestCancellingACallCancelsItInEtcd(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.etcd.hold(pb.KV_Put_FullMethodName)
		ctx, cancel := context.WithCancel(t.Context())
		begin(func() error { return b.put(ctx) })
		during := b.etcd.open.Load()
		cancel()
		if synctest.Wait(); during != 1 || b.etcd.open.Load() != 0 {
			t.Fatalf("etcd had %d calls, and has %d", during, b.etcd.open.Load())
		}
	})
}

func TestSizesAndCompression(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		kv, value := pb.NewKVClient(b.conn), strings.Repeat("0123456789", 50_000)
		for _, key := range "abcdefghij" {
			_, err := kv.Put(t.Context(), sourcetest.Put(string(key), value), grpc.UseCompressor("gzip"))
			check(t, err)
		}
		all, err := kv.Range(t.Context(), &pb.RangeRequest{Key: []byte("a"), RangeEnd: []byte("z")})
		check(t, err)
		if len(all.Kvs) != 10 || string(all.Kvs[9].Value) != value {
			t.Fatalf("got %d keys, or a wrong value", len(all.Kvs))
		}
		if _, err := kv.Put(t.Context(), sourcetest.Put("a", value+value)); status.Code(err) != codes.ResourceExhausted {
			t.Fatalf("a request above the limit got %v", err)
		}
	})
}

func TestAnUnknownMethodPassesThrough(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		// Field 99 is one that Rung's codec would drop.
		request, reply := sourcetest.Put("key", ""), new(pb.PutRequest)
		request.ProtoReflect().SetUnknown([]byte{0x98, 0x06, 1})
		stream, err := b.conn.NewStream(t.Context(), anyStream, "/later.Service/Echo")
		check(t, err)
		check(t, stream.SendMsg(request))
		check(t, stream.RecvMsg(reply))
		if !bytes.Equal(reply.ProtoReflect().GetUnknown(), request.ProtoReflect().GetUnknown()) {
			t.Fatalf("got %v", reply)
		}
		check(t, stream.CloseSend())
		wantError(t, stream.RecvMsg(reply), rpctypes.ErrGRPCKeyNotFound)

		stream, err = b.conn.NewStream(t.Context(), anyStream, "/later.Service/Echo")
		check(t, err)
		if synctest.Wait(); b.flip() != patience {
			t.Error("the switch did not give the call its time")
		}
		wantError(t, stream.RecvMsg(reply), errSwitched)
	})
}

func TestASlowReaderHoldsBackOnlyItsOwnStream(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		backup, err := pb.NewMaintenanceClient(b.conn).Snapshot(t.Context(), &pb.SnapshotRequest{})
		check(t, err)
		if synctest.Wait(); b.etcd.sent.Load() > snapshotParts/4 {
			t.Fatalf("etcd has sent %d parts that nobody reads", b.etcd.sent.Load())
		}
		check(t, b.put(t.Context()))
		if took := b.flip(); took != 0 {
			t.Fatalf("the switch waited %v for a backup", took)
		}
		for range snapshotParts {
			_, err := backup.Recv()
			check(t, err)
		}
		if _, err := backup.Recv(); err != io.EOF {
			t.Fatal(err)
		}
	})
}

func TestEtcdKnowsAClientByItsVerifiedName(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		authority := tlstest.NewAuthority(t)
		own := []tls.Certificate{authority.Issue("member", "127.0.0.1").Pair}
		server := &tls.Config{Certificates: own, ClientCAs: authority.ClientConfig().RootCAs, ClientAuth: tls.VerifyClientCertIfGiven}
		trusting := &tls.Config{Certificates: own, ClientAuth: tls.RequestClientCert}
		b.etcd.onCall(func(ctx context.Context, _ string) error { return status.Error(codes.NotFound, nameIn(ctx)) })
		wantName := func(ctx context.Context, server *tls.Config, want string, identity ...tlstest.Identity) {
			t.Helper()
			b.conn = b.connect(server, authority.ClientConfig(identity...))
			wantError(t, b.put(ctx), status.Error(codes.NotFound, want))
		}
		ctx, root := t.Context(), authority.Issue("root")
		wantName(ctx, server, "root", root)
		wantName(ctx, server, "reader", authority.Issue("reader"))
		wantName(ctx, server, nameless, authority.Issue(""))
		wantName(ctx, server, "")
		wantName(ctx, trusting, "", root)
		wantName(metadata.AppendToOutgoingContext(ctx, "grpcgateway-accept", "*/*"), server, "", root)
		b.Switch.etcd.clientCertAuth = false
		wantName(ctx, server, "", root)
	})
}

func TestConnectionsAreBounded(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		pool := newConnections(b.etcd, 2)
		defer pool.close()
		take := func(name string) *connection {
			conn, err := pool.take(t.Context(), name)
			check(t, err)
			return conn
		}
		first, second := take("first"), take("second")
		_, err := pool.take(t.Context(), "third")
		wantError(t, err, rpctypes.ErrGRPCRequestTooManyRequests)
		first.release()
		second.release()
		take("first").release()
		take("third")
		if take("first") != first || pool.byName["second"] != nil {
			t.Fatalf("the idlest connection was not the one to go: %v", pool.byName)
		}
	})
}

func TestACallWaitsBrieflyForEtcd(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		check(t, b.put(t.Context()))
		b.etcd.kill()
		synctest.Wait()
		began := time.Now()
		if wantError(t, b.put(t.Context()), errEtcdDown); time.Since(began) != etcdWait {
			t.Errorf("the call waited %v", time.Since(began))
		}

		time.Sleep(time.Minute + time.Millisecond)
		put := begin(func() error { return b.put(t.Context()) })
		b.etcd.start()
		began = time.Now()
		if check(t, <-put); time.Since(began) > 50*time.Millisecond {
			t.Errorf("the call came %v after etcd's return", time.Since(began))
		}
	})
}

func TestAWriteIsNotSentTwice(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		release := b.etcd.hold(pb.KV_Put_FullMethodName)
		put, before := begin(func() error { return b.put(t.Context()) }), b.keys.Entries()
		b.etcd.kill()
		release()
		b.etcd.start()
		if err := <-put; status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "may or may not") || b.keys.Entries() != before {
			t.Fatalf("got %v, and %d writes", err, b.keys.Entries()-before)
		}
	})
}

func TestEtcdIsAskedAboutTheCaller(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.etcd.onCall(func(_ context.Context, method string) error {
			if method == pb.Auth_UserList_FullMethodName {
				return rpctypes.ErrGRPCPermissionDenied
			}
			return nil
		})
		user := metadata.NewIncomingContext(t.Context(), metadata.Pairs("token", b.etcd.token))
		check(t, b.RequireUser(user))
		wantError(t, b.RequireRoot(user), rpctypes.ErrGRPCPermissionDenied)
	})
}
