package main

import (
	"context"
	"fmt"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
)

// stalledStreams writes 100 MB to keys that 100 streams watch and do not read.
// One more watcher does read, and must get every event meanwhile.
var stalledStreams = overload{
	name: "stalled-streams", members: 1,
	targets: []target{atMost(peakMemory, 1000)},
	run: func(ctx context.Context, s *strain) error {
		const writes, valueBytes = 1000, 100_000
		reader := s.newAudience(ctx)
		defer reader.leave()
		reader.watch(s.client(0), prefix, clientv3.WithPrefix())
		stalled, err := stall(ctx, s, 100*s.size)
		if err != nil {
			return err
		}
		err = s.measure(ctx, func(ctx context.Context) error {
			var writers errgroup.Group
			writers.SetLimit(loaders)
			for n := range writes {
				writers.Go(func() error {
					_, err := s.client(0).Put(ctx, key(n), randomValue(valueBytes))
					return err
				})
			}
			if err := writers.Wait(); err != nil {
				return err
			}
			return reader.await(ctx, writes)
		})
		if err == nil {
			s.count(readInOrder(stalled, writes))
		}
		return err
	},
}

// stall opens streams that watch every key of the benchmark, and returns one.
func stall(ctx context.Context, s *strain, count int) (last pb.Watch_WatchClient, err error) {
	// With a fixed window, what the streams do not read stays in the server.
	config := s.ClientConfig()
	config.Context, config.DialOptions = ctx, append(config.DialOptions, grpc.WithStaticStreamWindowSize(64<<10))
	client, err := clientv3.New(config)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = client.Close() })
	create := &pb.WatchCreateRequest{Key: []byte(prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix))}
	for range count {
		if last, err = pb.NewWatchClient(client.ActiveConnection()).Watch(ctx, grpc.MaxCallRecvMsgSize(math.MaxInt32)); err != nil {
			return nil, err
		}
		if err := last.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}); err != nil {
			return nil, err
		}
		if _, err := last.Recv(); err != nil {
			return nil, err
		}
	}
	return last, nil
}

// readInOrder checks that a stream which reads again has lost nothing.
func readInOrder(stream pb.Watch_WatchClient, events int) error {
	for previous := int64(0); events > 0; {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		for _, e := range response.Events {
			if previous != 0 && e.Kv.ModRevision != previous+1 {
				return fmt.Errorf("revision %d came after %d", e.Kv.ModRevision, previous)
			}
			previous, events = e.Kv.ModRevision, events-1
		}
	}
	return nil
}
