package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/rungkv/rung/modules/server/admin"
)

// connect makes a client that finds a restarted member at once. With gRPC's
// default backoff, the lock's lease could expire before the client redials.
func connect(ctx context.Context, config clientv3.Config) (*clientv3.Client, error) {
	config.DialOptions = append(slices.Clone(config.DialOptions),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: 250 * time.Millisecond},
			MinConnectTimeout: 5 * time.Second,
		}))
	// The client outlives ctx, so that an interrupted run can free its lock.
	lifetime, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, abandon)()
	config.Context = lifetime
	client, err := clientv3.New(config)
	if err != nil {
		return nil, fmt.Errorf("connecting to the cluster: %w", err)
	}
	return client, nil
}

// useAllMembers adds the voters' addresses to the client's endpoints, so that
// the run does not depend on a member that it is about to stop. It leaves out
// learners, which refuse most calls.
func (r *run) useAllMembers(ctx context.Context, s state) {
	endpoints := r.client.Endpoints()
	for _, m := range s.Members {
		for _, url := range m.ClientURLs {
			switch {
			case m.Role == admin.Learner:
				endpoints = slices.DeleteFunc(endpoints, func(endpoint string) bool { return endpoint == url })
			case m.Reachable && !slices.Contains(endpoints, url) && r.reachesMember(ctx, url, m.ID):
				endpoints = append(endpoints, url)
			}
		}
	}
	if len(endpoints) > 0 {
		r.client.SetEndpoints(endpoints...)
	}
}

// reachesMember reports whether an advertised URL leads to the member. From this
// host it may reach nothing or, like "localhost", some other server.
func (r *run) reachesMember(ctx context.Context, url string, id admin.ID) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	status, err := r.client.Status(ctx, url)
	return err == nil && admin.ID(status.Header.GetMemberId()) == id
}
