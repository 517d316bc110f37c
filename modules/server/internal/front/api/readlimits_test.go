package api

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

var rangeCall = &grpc.UnaryServerInfo{FullMethod: pb.KV_Range_FullMethodName}

func TestALargeReadWaitsUntilAnEarlierResponseIsSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, l := statetest.Found(t, release.Stamped().Version()), NewReadLimits()
		l.reads = limit.NewQueue("read_bytes", 3<<20, 10)
		value := string(make([]byte, 1<<20))
		m.Apply(statetest.Put("a", value), statetest.Put("b", value), statetest.Put("small", "v"))
		responses := make(chan mem.BufferSlice, 5)
		read := func(from, to string) {
			go func() {
				response, err := l.Unary(t.Context(), &pb.RangeRequest{Key: []byte(from), RangeEnd: []byte(to)}, rangeCall,
					func(ctx context.Context, r any) (any, error) { return m.Keys.Range(ctx, r.(*pb.RangeRequest)) })
				data, marshalErr := newCodec().Marshal(response)
				if err := errors.Join(err, marshalErr); err != nil {
					t.Error(err)
				}
				responses <- data
			}()
		}
		expect := func(when string, answered int, waiting int64) {
			if synctest.Wait(); len(responses) != answered || l.reads.Waiting() != waiting {
				t.Fatalf("%s: %d responses are ready, and %d reads wait", when, len(responses), l.reads.Waiting())
			}
		}
		for i := range 3 {
			read("a", "c")
			expect("at first", 1, int64(i))
		}
		read("small", "")
		expect("after a small read", 2, 2)

		first, got := <-responses, new(pb.RangeResponse)
		if err := proto.Unmarshal(first.Materialize(), got); err != nil || len(got.Kvs) != 2 || string(got.Kvs[1].Value) != value {
			t.Errorf("the response has %d keys, %v", len(got.Kvs), err)
		}
		first.Free()
		expect("once it is sent", 2, 1)
		time.Sleep(sendPatience)
		expect("once the next has been left unread", 3, 0)
		time.Sleep(sendPatience)
		if synctest.Wait(); !l.reads.TryAcquire(l.reads.Max()) {
			t.Error("some of the budget is still held")
		}
	})
}

func TestAReadBeyondItsBudgetRunsAloneAndOneBeyondAnyResponseIsRefused(t *testing.T) {
	for need, want := range map[int64]error{2 * largeReadBudget: nil, maxReadBytes + 1: errReadTooLarge} {
		l, calls := NewReadLimits(), 0
		response, err := l.Unary(t.Context(), new(pb.RangeRequest), rangeCall, func(context.Context, any) (any, error) {
			if calls++; calls == 1 {
				return nil, &mvcc.AllowanceError{Lacking: need}
			}
			if l.largeReads.TryAcquire(1) || !l.reads.TryAcquire(readBudget) {
				t.Error("the read does not hold exactly the budget of large reads")
			}
			return new(pb.RangeResponse), nil
		})
		if !errors.Is(err, want) {
			t.Errorf("%d bytes gave %v", need, err)
		}
		if held, is := response.(heldResponse); is {
			held.sent()
		}
	}
}

func TestRangeStreamsBeyondTheLimitWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, end := NewReadLimits(), make(chan struct{})
		info := &grpc.StreamServerInfo{FullMethod: pb.KV_RangeStream_FullMethodName}
		for range maxRangeStreams + 1 {
			go func() {
				_ = l.Stream(nil, &sink[pb.RangeStreamResponse]{ctx: t.Context()}, info, func(any, grpc.ServerStream) error { <-end; return nil })
			}()
		}
		if synctest.Wait(); l.streams.Waiting() != 1 {
			t.Errorf("%d streams wait", l.streams.Waiting())
		}
		end <- struct{}{}
		if synctest.Wait(); l.streams.Waiting() != 0 {
			t.Error("a stream still waits")
		}
		close(end)
	})
}
