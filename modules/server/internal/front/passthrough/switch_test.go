package passthrough

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/front/concurrency/concurrencypb"
)

func wantSide(t *testing.T, header *pb.ResponseHeader, side *fake) {
	t.Helper()
	if header.GetMemberId() != side.id {
		t.Fatalf("side %d answered, want %d", header.GetMemberId(), side.id)
	}
}

func TestASwitchWaitsForUnaryCalls(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bench, from, to *fake) {
		kv, release := pb.NewKVClient(b.conn), from.hold(pb.KV_Put_FullMethodName)
		put := func() *pb.ResponseHeader {
			response, _ := kv.Put(t.Context(), sourcetest.Put("key", "value"))
			return response.GetHeader()
		}
		early, switched := begin(put), begin(b.flip)
		wantSide(t, put(), to)
		time.Sleep(time.Minute)
		release()
		if wantSide(t, <-early, from); <-switched != time.Minute {
			t.Fatal("the switch did not wait for the call")
		}
	})
}

func TestASwitchThatRanOutOfTimeWaitsAgain(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		release := b.etcd.hold(pb.KV_Put_FullMethodName)
		begin(func() error { return b.put(t.Context()) })
		for range 2 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if err := b.ToOwn(ctx, b.own); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("with a call open, got %v", err)
			}
			cancel()
			check(t, b.ToEtcd(t.Context()))
		}
		release()
		check(t, b.ToOwn(t.Context(), b.own))
	})
}

func TestNoCallReachesASideAfterTheSwitchFromIt(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		calling, stop := context.WithCancel(t.Context())
		var callers sync.WaitGroup
		defer callers.Wait()
		defer stop()
		answered := make(chan struct{})
		for range 8 {
			callers.Go(func() {
				for calling.Err() == nil {
					if _, err := pb.NewMaintenanceClient(b.conn).Status(t.Context(), &pb.StatusRequest{}); err != nil {
						t.Error(err)
					}
					select {
					case answered <- struct{}{}:
					default:
					}
				}
			})
		}
		for range 50 {
			<-answered
			from, to := b.sides()
			to.before.Store(nil)
			b.flip()
			from.onCall(func(context.Context, string) error { return rpctypes.ErrGRPCCorrupt })
		}
	})
}

func TestSlowCallsDoNotHoldUpASwitch(t *testing.T) {
	for method, wait := range map[string]time.Duration{
		pb.Maintenance_Defragment_FullMethodName: 0, pb.Maintenance_HashKV_FullMethodName: 0, pb.KV_Compact_FullMethodName: patience,
	} {
		eachWay(t, func(t *testing.T, b *bench, from, _ *fake) {
			release := from.hold(method)
			call := begin(func() error { return b.conn.Invoke(t.Context(), method, &pb.StatusRequest{}, &pb.StatusResponse{}) })
			if took := b.flip(); took != wait {
				t.Errorf("the switch waited %v for %s", took, method)
			}
			release()
			if err := <-call; status.Code(err) != codes.Unimplemented {
				t.Errorf("%s got %v, and not the side's answer", method, err)
			}
		})
	}
}

func TestAnOperatorsCallCanSwitch(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.passingAdmin.hold = func(ctx context.Context) error { return b.ToOwn(ctx, b.own) }
		b.ownAdmin.hold = b.ToEtcd
		for _, want := range []*fake{b.rung, b.etcd.fake} {
			check(t, b.conn.Invoke(t.Context(), "/rung.Admin/Hold", wrapperspb.Bytes([]byte("{}")), new(wrapperspb.BytesValue)))
			present, _ := b.sides()
			wantSide(t, present.header(), want)
		}
	})
}

func (b *bench) keepAlive(ids ...int64) pb.Lease_LeaseKeepAliveClient {
	stream, err := pb.NewLeaseClient(b.conn).LeaseKeepAlive(b.t.Context())
	check(b.t, err)
	for _, id := range ids {
		check(b.t, stream.Send(&pb.LeaseKeepAliveRequest{ID: id}))
	}
	synctest.Wait()
	return stream
}

func TestRenewalsGoOnInOrder(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bench, from, to *fake) {
		release := from.hold(pb.Lease_LeaseKeepAlive_FullMethodName)
		stream, switched := b.keepAlive(1, 2, 3), begin(b.flip)
		check(t, stream.Send(&pb.LeaseKeepAliveRequest{ID: 4}))
		check(t, stream.CloseSend())
		time.Sleep(time.Second)
		release()
		for id := range int64(4) {
			renewed, err := stream.Recv()
			if check(t, err); renewed.ID != id+1 {
				t.Fatalf("answer %d is for lease %d", id+1, renewed.ID)
			}
			if side := map[int64]*fake{1: from, 4: to}[renewed.ID]; side != nil {
				wantSide(t, renewed.Header, side)
			}
		}
		if _, err := stream.Recv(); err != io.EOF || <-switched != time.Second {
			t.Fatalf("the stream ended with %v, or the switch did not wait for the renewal", err)
		}
	})
}

func TestAStuckRenewalDoesNotHoldUpASwitch(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bench, from, _ *fake) {
		from.hold(pb.Lease_LeaseKeepAlive_FullMethodName)
		stream := b.keepAlive(1)
		if took := b.flip(); took != patience {
			t.Errorf("the switch took %v", took)
		}
		_, err := stream.Recv()
		wantError(t, err, errSwitched)
	})
}

func (b *bench) watch(ctx context.Context) pb.Watch_WatchClient {
	stream, err := pb.NewWatchClient(b.conn).Watch(ctx)
	check(b.t, err)
	check(b.t, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte("key")}}}))
	check(b.t, stream.CloseSend())
	synctest.Wait()
	return stream
}

func TestAWatchEndsAfterAProgressNotification(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bench, _, _ *fake) {
		stream := b.watch(t.Context())
		b.keys.Do(sourcetest.Put("other", ""))
		b.flipCleanly()
		_, err := stream.Recv()
		check(t, err)
		if progress, err := stream.Recv(); progress.GetWatchId() != everyWatcher || progress.Header.Revision != b.keys.Keys.Revision() {
			t.Fatalf("got %v, %v", progress, err)
		}
		_, err = stream.Recv()
		wantError(t, err, errSwitched)
	})
}

func TestAWatchStreamWithNoWatcherEndsToo(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bench, _, _ *fake) {
		stream, err := pb.NewWatchClient(b.conn).Watch(t.Context())
		check(t, err)
		if synctest.Wait(); b.flip() != progressPatience {
			t.Error("the switch did not wait for a notification")
		}
		_, err = stream.Recv()
		wantError(t, err, errSwitched)
	})
}

func TestAWatchWithTheOtherSidesTokenIsToldToLogIn(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bench, _, other *fake) {
		watchWith := func(token string) (*pb.WatchResponse, error) {
			return b.watch(metadata.AppendToOutgoingContext(t.Context(), "token", token)).Recv()
		}
		_, err := watchWith(other.token)
		wantError(t, err, errLogInAgain)
		time.Sleep(strayPatience)
		for _, token := range []string{other.token, "nonsense"} {
			if refused, err := watchWith(token); !refused.GetCanceled() {
				t.Errorf("%s got %v, %v", token, refused, err)
			}
		}
	})
}

func TestAWatchWithATokenThatEtcdHasYetToApplyIsToldToLogIn(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		_, err := b.watch(metadata.AppendToOutgoingContext(t.Context(), "token", "justIssued.7")).Recv()
		wantError(t, err, errLogInAgain)
	})
}

func TestAClientWithAPasswordKeepsItsLease(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bench, from, to *fake) {
		renewals, err := b.logIn().KeepAlive(t.Context(), clientv3.LeaseID(1))
		check(t, err)
		wantSide(t, (<-renewals).ResponseHeader, from)
		b.flipCleanly()
		renewed := <-renewals
		if renewed == nil {
			t.Fatal("the lease was given up")
		}
		wantSide(t, renewed.ResponseHeader, to)
	})
}

func TestATokenRenewsItsOwnLeasesForAWhileAfterASwitch(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bench, from, to *fake) {
		renew := func(token string, lease int64) (*pb.LeaseKeepAliveResponse, error) {
			ctx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(t.Context(), "token", token))
			defer cancel()
			stream, err := pb.NewLeaseClient(b.conn).LeaseKeepAlive(ctx)
			check(t, err)
			check(t, stream.Send(&pb.LeaseKeepAliveRequest{ID: lease}))
			return stream.Recv()
		}
		refused := func(token string, lease int64) {
			t.Helper()
			_, err := renew(token, lease)
			wantError(t, err, rpctypes.ErrGRPCInvalidAuthToken)
		}
		_, err := renew(from.token, 2)
		check(t, err)
		time.Sleep(renewalGrace)
		_, err = renew(from.token, 1)
		check(t, err)
		refused("guessed.1", 2)
		b.flipCleanly()

		time.Sleep(renewalGrace / 2)
		renewed, err := renew(from.token, 1)
		check(t, err)
		wantSide(t, renewed.Header, to)
		refused(from.token, 2)
		refused("guessed.1", 1)
		refused("guessed.1", 2)
		time.Sleep(renewalGrace/2 + time.Second)
		refused(from.token, 1)
	})
}

// The tests of clientv3's watches run on the real clock, since those wait on a global channel.

func TestAClientWithAPasswordKeepsItsIdleWatch(t *testing.T) {
	b := newBench(t)
	b.progressPatience = time.Minute
	client := b.logIn()
	changes := client.Watch(t.Context(), "key")
	for _, value := range []string{"on Rung", "on etcd"} {
		b.keys.Do(sourcetest.Put("other", ""), sourcetest.Put("other", ""), sourcetest.Put("other", ""))
		b.keys.Do(&pb.CompactionRequest{Revision: b.keys.Keys.Revision()})
		b.flip()
		_, err := client.Put(t.Context(), "key", value)
		check(t, err)
		if progress, change := <-changes, <-changes; !progress.IsProgressNotify() || len(change.Events) != 1 || string(change.Events[0].Kv.Value) != value {
			t.Fatalf("%s, the watch got %v and %v", value, progress, change)
		}
	}
}

func TestAWatchSurvivesALoginOnTheOldSide(t *testing.T) {
	b := newBench(t)
	for _, key := range []string{"on Rung", "on etcd"} {
		client := b.logIn()
		from, _ := b.sides()
		var switching sync.WaitGroup
		from.onCall(func(context.Context, string) error {
			from.before.Store(nil)
			over := b.turn.Load().over
			switching.Go(func() { b.flip() })
			<-over.Done()
			return nil
		})
		changes := client.Watch(t.Context(), key)
		switching.Wait()
		b.keys.Do(sourcetest.Put(key, ""))
		if change := <-changes; len(change.Events) != 1 {
			t.Fatalf("%s, the watch ended with %v", key, change.Err())
		}
		_ = client.Close() // or it would be the next to log in
	}
}

func (b *bench) lock(ctx context.Context, conn *grpc.ClientConn, lease int64) <-chan error {
	b.keys.Do(&pb.LeaseGrantRequest{ID: lease, TTL: 60})
	return begin(func() error {
		return conn.Invoke(ctx, "/v3lockpb.Lock/Lock", &concurrencypb.LockRequest{Name: []byte("lock"), Lease: lease}, new(concurrencypb.LockResponse))
	})
}

func TestWaitersKeepTheirPlaces(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bench, _, _ *fake) {
		ctx := t.Context()
		check(t, <-b.lock(ctx, b.conn, 1))
		withPassword := b.lock(ctx, b.logIn().ActiveConnection(), 2)
		last := b.lock(ctx, b.conn, 3)
		revision := b.keys.Keys.Revision()
		for range 3 {
			b.flipCleanly()
			time.Sleep(time.Second) // for the new login
		}
		if len(withPassword)+len(last) > 0 || b.keys.Keys.Revision() != revision {
			t.Fatal("a waiter has returned, or the line has changed")
		}
		b.keys.Do(sourcetest.Delete("lock/1", ""))
		check(t, <-withPassword)
		if synctest.Wait(); len(last) > 0 {
			t.Fatal("two clients hold the lock")
		}
		b.keys.Do(sourcetest.Delete("lock/2", ""))
		check(t, <-last)
	})
}

func (b *bench) observe() grpc.ClientStream {
	stream, err := b.conn.NewStream(b.t.Context(), anyStream, "/v3electionpb.Election/Observe")
	check(b.t, errors.Join(err, stream.SendMsg(&concurrencypb.LeaderRequest{Name: []byte("vote")}), stream.CloseSend()))
	synctest.Wait()
	return stream
}

func TestAnObserverGetsEachValueOnce(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bench, _, to *fake) {
		stream := b.observe()
		b.keys.Do(sourcetest.Put("vote/1", "a"), sourcetest.Put("vote/1", "b"))
		b.flipCleanly()
		b.keys.Do(sourcetest.Put("vote/1", "c"), sourcetest.Put("vote/2", "e"), sourcetest.Put("vote/1", "d"), sourcetest.Delete("vote/1", ""))
		var leader concurrencypb.LeaderResponse
		for _, want := range "abcde" {
			if check(t, stream.RecvMsg(&leader)); string(leader.Kv.Value) != string(want) {
				t.Fatalf("got %q, want %q", leader.Kv.Value, want)
			}
		}
		wantSide(t, leader.Header, to)
	})
}

func TestAHealthWatchGoesOn(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bench, _, _ *fake) {
		stream, err := healthpb.NewHealthClient(b.conn).Watch(t.Context(), &healthpb.HealthCheckRequest{Service: "unheard of"})
		check(t, err)
		for range 2 {
			if answer, err := stream.Recv(); answer.GetStatus() != healthpb.HealthCheckResponse_SERVICE_UNKNOWN {
				t.Fatalf("got %v, %v", answer, err)
			}
			b.flipCleanly()
		}
	})
}

func TestADrainEndsWhatWouldNeverFinish(t *testing.T) {
	eachWay(t, func(t *testing.T, b *bench, side, _ *fake) {
		check(t, <-b.lock(t.Context(), b.conn, 1))
		waiter, streams := b.lock(t.Context(), b.conn, 2), []grpc.ClientStream{b.watch(t.Context()), b.keepAlive(), b.observe()}
		check(t, streams[0].RecvMsg(new(pb.WatchResponse)))
		b.drain()
		for _, stream := range streams {
			wantError(t, stream.RecvMsg(new(pb.WatchResponse)), rpctypes.ErrGRPCStopped)
		}
		wantError(t, <-waiter, rpctypes.ErrGRPCStopped)
		left, err := pb.NewKVClient(b.conn).Range(t.Context(), &pb.RangeRequest{Key: []byte("lock/2")})
		if synctest.Wait(); err != nil || left.Count != 0 || side.open.Load() != 0 {
			t.Fatalf("the waiter left %v (%v), and %d calls are open", left, err, side.open.Load())
		}
	})
}

func TestTheGatewaysDirectCallsAreSwitched(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		direct := b.Direct(counter(), counter())
		stream, serve := direct.Open(t.Context(), pb.Lease_LeaseKeepAlive_FullMethodName)
		go serve()
		for range 3 {
			side, _ := b.sides()
			var put pb.PutResponse
			_, err := direct.Call(t.Context(), pb.KV_Put_FullMethodName, sourcetest.Put("key", "value"), &put)
			check(t, err)
			wantSide(t, put.Header, side)
			var renewed pb.LeaseKeepAliveResponse
			check(t, errors.Join(stream.SendMsg(&pb.LeaseKeepAliveRequest{ID: 1}), stream.RecvMsg(&renewed)))
			wantSide(t, renewed.Header, side)
			b.flipCleanly()
		}
	})
}
