package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/internal/cluster"
)

// pagedKeys is how far a large store is listed. etcd's time grows with the
// square of it.
const pagedKeys = 1_000_000

// largeStore loads one member, restarts it and reads it back.
func largeStore(count int) func(context.Context, *rig) error {
	name := fmt.Sprintf("%dM keys: ", count/1_000_000)
	return func(ctx context.Context, r *rig) error {
		member := r.Members()[0]
		if err := r.timed(name+"load", func() error { return r.fill(ctx, count, smallValue) }); err != nil {
			return err
		}
		if err := member.Stop(ctx); err != nil {
			return err
		}
		if err := r.timed(name+"restart to healthy", func() error { return startHealthy(ctx, member) }); err != nil {
			return err
		}

		counted, err := r.client(0).Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
		if err != nil {
			return err
		}
		if counted.Count != int64(count) {
			return fmt.Errorf("counted %d keys of %d", counted.Count, count)
		}
		memory, err := anonymousMiB(member.PID())
		if err != nil {
			return err
		}
		r.record(name+"anonymous memory after a count, MiB", memory)
		if count > pagedKeys {
			return nil
		}

		if err := r.timed(name+"list in pages of 500", func() error { return page(ctx, r.client(0), count) }); err != nil {
			return err
		}
		return r.timed(name+"RangeStream", func() error { return stream(ctx, r.client(0), count) })
	}
}

// scatteredLoad gives one member a million keys in random order.
func scatteredLoad(ctx context.Context, r *rig) error {
	const name, count = "1M keys: load in random order", 1_000_000
	order := rand.Perm(count)
	return r.profiled(ctx, name, func() error {
		return r.timed(name, func() error {
			return r.load(ctx, count, func(n int) clientv3.Op { return clientv3.OpPut(key(order[n]), smallValue(n)) })
		})
	})
}

// startHealthy starts a member and returns as soon as /health says so.
func startHealthy(ctx context.Context, m *cluster.Member) error {
	if err := m.Start(); err != nil {
		return err
	}
	for m.Running() {
		if status, _, _ := m.Get(ctx, "/health"); status == http.StatusOK {
			return nil
		}
		if err := pause(5 * time.Millisecond)(ctx); err != nil {
			return err
		}
	}
	return fmt.Errorf("%s exited:\n%s", m, m.Log())
}

// page lists the first keys at one revision, as Kubernetes does.
func page(ctx context.Context, client *clientv3.Client, want int) error {
	from, end := prefix, key(want)
	for revision := int64(0); want > 0; {
		got, err := client.Get(ctx, from, clientv3.WithRange(end), clientv3.WithLimit(pageSize), clientv3.WithRev(revision))
		if err != nil {
			return err
		}
		if got.Count != int64(want) || len(got.Kvs) != min(want, pageSize) {
			return fmt.Errorf("a page had %d keys of %d, with %d left", len(got.Kvs), got.Count, want)
		}
		want -= len(got.Kvs)
		from, revision = string(got.Kvs[len(got.Kvs)-1].Key)+"\x00", got.Header.Revision
	}
	return nil
}

func stream(ctx context.Context, client *clientv3.Client, want int) error {
	request := &pb.RangeRequest{Key: []byte(prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix))}
	chunks, err := pb.NewKVClient(client.ActiveConnection()).RangeStream(ctx, request, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	for err == nil {
		var chunk *pb.RangeStreamResponse
		chunk, err = chunks.Recv()
		want -= len(chunk.GetRangeResponse().GetKvs())
	}
	switch {
	case !errors.Is(err, io.EOF):
		return err
	case want != 0:
		return fmt.Errorf("the stream lacked %d keys", want)
	}
	return nil
}
