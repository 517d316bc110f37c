package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
	"github.com/rungkv/rung/modules/server/admin"
)

const (
	noQuotaFlag = "--quota-backend-bytes=-1"
	// etcdctlTimeout is etcdctl's default for a command.
	etcdctlTimeout = 5 * time.Second
)

// sizeTrial takes a large cluster through everything that an operator does to one.
type sizeTrial struct {
	*rig
	name string
	keys int
}

// atSize fills the cluster with a share of -gib, in objects of 4 KB that compress.
func atSize(share float64) func(context.Context, *rig) error {
	return func(ctx context.Context, r *rig) error {
		values := make([]string, 1000)
		for n := range values {
			values[n] = podLike(n) + podLike(n) + podLike(n) + podLike(n)
		}
		gib := share * r.options.gib
		s := &sizeTrial{rig: r, name: strconv.FormatFloat(gib, 'g', 3, 64) + " GiB: ", keys: int(gib * (1 << 30) / float64(len(values[0])))}
		ctx, memory := startMonitor(ctx, r.Cluster, r.options.memoryCapMiB)
		err := s.timed(s.name+"load", func() error { return s.fill(ctx, s.keys, func(n int) string { return values[n%len(values)] }) })
		for _, stage := range []struct {
			name string
			run  func(context.Context) error
		}{
			{"reads and checks", s.underLoad(s.readAndCheck)},
			{"version round trip", s.underLoad(s.downAndUp)},
			{"backup", s.underLoad(s.save)},
			{"restore", s.restore},
			{"replacement of a member", s.underLoad(s.replaceMember)},
		} {
			if err == nil {
				memory.sample()
				err = s.timed(s.name+stage.name, func() error { return stage.run(ctx) })
				s.record(s.name+stage.name+", a member's peak anonymous memory, MiB", memory.sample().peakMiB)
			}
		}
		return errors.Join(memory.close(), err)
	}
}

// underLoad fails if a request does, or if a write, an event or a lease is lost.
func (s *sizeTrial) underLoad(stage func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		writers, err := load.Start(ctx, load.Config{Client: s.ClientConfig()})
		if err != nil {
			return err
		}
		defer writers.Close()
		if err := stage(ctx); err != nil {
			return err
		}
		history, err := writers.Stop(ctx)
		if err != nil {
			return err
		}
		summary := history.Summary()
		s.recordAs(total, s.name+"requests", float64(len(history.Operations)))
		s.recordAs(worst, s.name+"slowest request, ms", milliseconds(summary.Slowest))
		if failed := summary.Failed + summary.Unknown; failed > 0 {
			return fmt.Errorf("%d requests failed", failed)
		}
		return errors.Join(check.Writes(history), check.Watches(history), check.Leases(history))
	}
}

func (s *sizeTrial) readAndCheck(ctx context.Context) error {
	for _, count := range []int{20_000, 200_000} {
		if count > s.keys {
			break
		}
		name := fmt.Sprintf("%slist of %s keys in pages", s.name, number(float64(count)))
		if err := s.timed(name, func() error { return page(ctx, s.client(0), count) }); err != nil {
			return err
		}
	}
	err := s.timed(s.name+"etcdctl downgrade validate", func() error {
		ctx, cancel := context.WithTimeout(ctx, etcdctlTimeout)
		defer cancel()
		_, err := s.client(0).Downgrade(ctx, clientv3.DowngradeValidate, "3.6")
		return err
	})
	if err != nil {
		return err
	}
	return s.timed(s.name+"rungctl downgrade --dry-run", func() error {
		_, err := admin.NewClient(s.client(0).ActiveConnection()).Preflight(ctx, "3.6")
		return err
	})
}

func (s *sizeTrial) downAndUp(ctx context.Context) error {
	if err := s.downgrade(ctx); err != nil {
		return err
	}
	if err := s.roll(ctx, "3.6", s.name+"version settled after the last downgrade, ms"); err != nil {
		return err
	}
	return s.roll(ctx, "3.7", s.name+"version settled after the last upgrade, ms")
}

func (s *sizeTrial) backupPath() string { return filepath.Join(s.Dir(), "backup.db") }

func (s *sizeTrial) save(ctx context.Context) error {
	client, err := s.Client(ctx)
	if err != nil {
		return err
	}
	file, err := os.Create(s.backupPath())
	if err != nil {
		return err
	}
	var backup *clientv3.SnapshotResponse
	err = s.timed(s.name+"backup's first byte", func() (err error) {
		backup, err = client.SnapshotWithVersion(ctx)
		return err
	})
	if err == nil {
		_, err = io.Copy(file, backup.Snapshot)
		err = errors.Join(err, backup.Snapshot.Close())
	}
	return errors.Join(err, file.Close())
}

// restore replaces every member's data.
func (s *sizeTrial) restore(ctx context.Context) error {
	if err := s.Stop(ctx); err != nil {
		return err
	}
	var restoring errgroup.Group
	for _, m := range s.Members() {
		restoring.Go(func() error {
			if err := m.Wipe(); err != nil {
				return err
			}
			args := append([]string{"snapshot", "restore", s.backupPath(), "--backend=" + m.Backend, "--consensus=" + m.Consensus}, m.IdentityFlags()...)
			return succeeded(m.Offline(ctx, m.Binary, args...))
		})
	}
	if err := errors.Join(restoring.Wait(), os.Remove(s.backupPath())); err != nil {
		return err
	}
	if err := s.Start(ctx); err != nil {
		return err
	}
	return s.holdsEveryKey(ctx, s.Members()[0])
}

func (s *sizeTrial) replaceMember(ctx context.Context) error {
	old := s.Members()[0]
	if err := s.Remove(ctx, old); err != nil {
		return err
	}
	if err := old.Wipe(); err != nil {
		return err
	}
	joined, err := s.Join(ctx, cluster.Settings{Binary: old.Binary, Backend: old.Backend, Consensus: old.Consensus}, cluster.Voter)
	if err != nil {
		return err
	}
	return s.holdsEveryKey(ctx, joined)
}

func (s *sizeTrial) holdsEveryKey(ctx context.Context, m *cluster.Member) error {
	client, err := m.Client(ctx)
	if err != nil {
		return err
	}
	counted, err := client.Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err == nil && counted.Count != int64(s.keys) {
		err = fmt.Errorf("%s has %d keys of %d", m, counted.Count, s.keys)
	}
	return err
}
