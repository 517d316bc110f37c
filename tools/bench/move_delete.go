package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/rungkv/rung/internal/cluster"
)

// deleteWhileFollowing deletes many keys on etcd with one request. The system can
// learn of them no sooner than a plain watcher does, so that is the yardstick.
func deleteWhileFollowing(ctx context.Context, r *rig) (err error) {
	keys := r.options.deletedKeys
	if err := r.fill(ctx, keys, smallValue); err != nil {
		return err
	}
	follower, err := r.newFollower()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, follower.Close()) }()
	if err := follower.StartFollowing(ctx); err != nil {
		return err
	}
	d := &deleteTrial{rig: r, name: fmt.Sprintf("Delete of %s keys on the source: ", number(float64(keys))), keys: keys}
	return d.run(ctx, follower)
}

type deleteTrial struct {
	*rig
	name string
	keys int
}

func (d *deleteTrial) run(ctx context.Context, follower *cluster.Cluster) (err error) {
	var members []*clientv3.Client
	for _, m := range follower.Members() {
		client, err := m.Client(ctx)
		if err != nil {
			return err
		}
		members = append(members, client)
	}
	ctx, memory := startMonitor(ctx, follower, d.options.memoryCapMiB)
	defer func() { err = errors.Join(memory.close(), err) }()
	defer memory.stopAfter(10 * d.options.timeCap)()
	responses := d.client(0).Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	<-responses
	d.record(d.name+"largest member's anonymous memory before, MiB", memory.sample().peakMiB)

	var group errgroup.Group
	began := time.Now()
	// A figure stays zero if its work fails.
	clock := func(took *time.Duration, work func() error) {
		group.Go(func() error {
			err := work()
			if err == nil {
				*took = time.Since(began)
			}
			return err
		})
	}
	var watched, written, read time.Duration
	clock(&watched, func() error { return receive(responses, d.keys) })
	_, err = d.client(0).Delete(ctx, prefix, clientv3.WithPrefix())
	if errors.Is(err, rpctypes.ErrTimeout) {
		// etcd goes on with a delete for which it has stopped waiting.
		err = untilEachAnswers(ctx, []*clientv3.Client{d.client(0)}, d.readLastKey)
	}
	if err != nil {
		memory.stop(fmt.Errorf("the delete: %w", err))
		return group.Wait()
	}
	d.record(d.name+"etcd answers it, s", time.Since(began).Seconds())
	// A request that is sent after that answer has to wait for the whole delete.
	clock(&written, func() error { return untilEachAnswers(ctx, members, writeOtherKey) })
	clock(&read, func() error { return untilEachAnswers(ctx, members, d.readLastKey) })
	err = group.Wait()

	for _, figure := range []struct {
		name string
		took time.Duration
	}{
		{"a plain watcher of etcd has every event", watched},
		{"every member has answered a write", written},
		{"every member has answered a linearizable read", read},
	} {
		if figure.took > 0 {
			d.record(d.name+figure.name+", s", figure.took.Seconds())
		}
	}
	d.record(d.name+"largest member's peak anonymous memory, MiB", memory.sample().peakMiB)
	if err != nil {
		return err
	}
	left, err := members[0].Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return err
	}
	return expectKeys(left, 0, 0)
}

// receive waits for a number of events.
func receive(responses clientv3.WatchChan, want int) error {
	got := 0
	for response := range responses {
		if got += len(response.Events); got >= want {
			return nil
		}
	}
	return fmt.Errorf("the watch has ended after %d events of %d", got, want)
}

var errStaleRead = errors.New("a linearizable read has returned a deleted key")

func (d *deleteTrial) readLastKey(ctx context.Context, client *clientv3.Client) error {
	found, err := client.Get(ctx, key(d.keys-1))
	if err == nil && found.Count > 0 {
		return errStaleRead
	}
	return err
}

func writeOtherKey(ctx context.Context, client *clientv3.Client) error {
	_, err := client.Put(ctx, "/other", "")
	return err
}

// untilEachAnswers sends a request to every member at once. It repeats one that
// fails, since the stall may outlast the server's own timeout.
func untilEachAnswers(ctx context.Context, members []*clientv3.Client, send func(context.Context, *clientv3.Client) error) error {
	var group errgroup.Group
	for _, client := range members {
		group.Go(func() error {
			for {
				err := send(ctx, client)
				if err == nil || errors.Is(err, errStaleRead) || pause(sampleInterval)(ctx) != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}
