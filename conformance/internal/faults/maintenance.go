package faults

import (
	"context"
	"path/filepath"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// restartAfter stops a member, calls work in its turn, starts it, and waits until it is ready.
func (r *Runner) restartAfter(ctx context.Context, m *cluster.Member, work func() error) error {
	if r.hurries {
		r.Load.Hurry(len(r.members()), 6)
		if err := r.Load.AwaitWrites(ctx, 2); err != nil {
			return err
		}
	}
	if err := r.cycle(ctx, m, work); err != nil {
		return err
	}
	return m.AwaitReady(ctx)
}

func compact(ctx context.Context, client *clientv3.Client) error {
	now, err := client.Get(ctx, "revision")
	if err != nil {
		return err
	}
	_, err = client.Compact(ctx, now.Header.GetRevision())
	return unless(err, rpctypes.ErrCompacted)
}

func (r *Runner) defragment(ctx context.Context, m *cluster.Member) error {
	return r.Cluster.Await(ctx, "a defragmentation", func(ctx context.Context) error {
		client, err := m.Client(ctx)
		if err == nil {
			_, err = clientv3.RetryMaintenanceClient(client, client.ActiveConnection()).Defragment(ctx, new(pb.DefragmentRequest))
		}
		return err
	})
}

// writesWhileAway is more entries than a short log keeps.
const writesWhileAway = 60

func (r *Runner) catchUp(ctx context.Context, m *cluster.Member) error {
	err := r.whileAway(func() error {
		if err := r.stop(ctx, m); err != nil {
			return err
		}
		return r.Load.AwaitWrites(ctx, writesWhileAway)
	}, m)
	if err != nil {
		return err
	}
	return m.AwaitReady(ctx)
}

// moveLog keeps the --wal-dir below the data directory, as a power cut drops nothing elsewhere.
func (r *Runner) moveLog(ctx context.Context, m *cluster.Member) error {
	defer r.setFlags(m)
	for _, dir := range []string{filepath.Join(m.DataDir(), "other-disk"), m.DataDir()} {
		if err := r.restartAfter(ctx, m, func() error { r.setFlags(m, "--wal-dir="+dir); return nil }); err != nil {
			return err
		}
	}
	return nil
}

// setFlags replaces the flags that a member has beyond those of all.
func (r *Runner) setFlags(m *cluster.Member, flags ...string) {
	r.configure(m, func(s *cluster.Settings) { s.Flags = flags })
}
