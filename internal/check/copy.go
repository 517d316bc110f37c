package check

import (
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// Copy checks that two clusters, which need not be the same program, have the same
// revision, keys and leases, and the same history since the later of their
// compactions. Writes must be paused. One may be behind, so it looks again until
// they agree or ctx ends.
func Copy(ctx context.Context, original, copied *cluster.Cluster) error {
	members := []*cluster.Member{original.Running()[0], copied.Running()[0]}
	views := make([]View, len(members))
	err := copied.Await(ctx, "the two clusters to agree", func(context.Context) (err error) {
		var data []View
		for i, name := range []string{"the original", "the copy"} {
			if views[i], err = Observe(ctx, members[i]); err != nil {
				return fmt.Errorf("reading %s: %w", name, err)
			}
			data = append(data, View{Member: name, Revision: views[i].Revision, Keys: views[i].Keys, Leases: views[i].Leases})
		}
		return SameViews(data)
	})
	if err != nil {
		return err
	}

	from := max(views[0].CompactRevision, views[1].CompactRevision, 1) + 1
	var histories [2][]string
	for i, m := range members {
		if histories[i], err = readHistory(ctx, m, from, views[0].Revision); err != nil {
			return err
		}
	}
	var found findings
	for i := range min(len(histories[0]), len(histories[1])) {
		if histories[0][i] != histories[1][i] {
			found.add("the original has %s, and the copy %s", histories[0][i], histories[1][i])
		}
	}
	if len(histories[0]) != len(histories[1]) {
		found.add("the original has %d events, and the copy %d", len(histories[0]), len(histories[1]))
	}
	return found.err("the two clusters' histories differ")
}

func readHistory(ctx context.Context, m *cluster.Member, from, through int64) (events []string, err error) {
	client, err := m.Client(ctx)
	if err != nil || from > through {
		return nil, err
	}
	// Closing the watcher ends its stream, which would count as a client.
	watcher := clientv3.NewWatcher(client)
	defer func() { _ = watcher.Close() }()
	for reply := range watcher.Watch(ctx, "\x00", clientv3.WithFromKey(), clientv3.WithRev(from)) {
		if err := reply.Err(); err != nil {
			return nil, fmt.Errorf("reading the history of member %s: %w", m, err)
		}
		for _, e := range reply.Events {
			// A write whose caller has given up may still land.
			if e.Kv.ModRevision <= through {
				events = append(events, describeKey(e.Kv))
			}
		}
		if n := len(reply.Events); n > 0 && reply.Events[n-1].Kv.ModRevision >= through {
			return events, nil
		}
	}
	return nil, fmt.Errorf("the history of member %s ends before revision %d: %w", m, through, context.Cause(ctx))
}
