package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// leasesBesideDelete keeps 20 leases of 3 s alive during a delete of a million
// keys. A lease fails if the server ends it, or if its client gives it up.
var leasesBesideDelete = overload{
	name: "leases-beside-delete", members: 1,
	run: func(ctx context.Context, s *strain) error {
		const keys, ttl = 1_000_000, 3
		if err := s.fill(ctx, keys, func(int) string { return "v" }); err != nil {
			return err
		}
		ctx, leave := context.WithCancel(ctx)
		defer leave()
		client := s.client(0)
		renewals := map[clientv3.LeaseID]<-chan *clientv3.LeaseKeepAliveResponse{}
		for range 20 * s.size {
			lease, err := client.Grant(ctx, ttl)
			if err != nil {
				return err
			}
			if renewals[lease.ID], err = client.KeepAlive(ctx, lease.ID); err != nil {
				return err
			}
		}
		err := s.measure(ctx, func(ctx context.Context) error {
			_, err := client.Delete(ctx, prefix, clientv3.WithPrefix())
			s.count(err)
			return nil
		})
		time.Sleep(time.Second) // for expiries that were decided meanwhile
		// Each check waits for a renewal.
		var checks sync.WaitGroup
		for id, renewed := range renewals {
			checks.Go(func() { s.count(stillHeld(ctx, client, id, renewed)) })
		}
		checks.Wait()
		return err
	},
}

func stillHeld(ctx context.Context, client *clientv3.Client, id clientv3.LeaseID, renewed <-chan *clientv3.LeaseKeepAliveResponse) error {
	for range len(renewed) {
		<-renewed
	}
	if _, open := <-renewed; !open {
		return fmt.Errorf("the client has given up lease %x", id)
	}
	left, err := client.TimeToLive(ctx, id)
	if err == nil && left.TTL < 0 {
		return fmt.Errorf("lease %x has expired", id)
	}
	return err
}
