package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// podLike returns JSON of about a kilobyte with the repetition of a small pod.
func podLike(n int) string {
	var containers []string
	for c := range 3 {
		containers = append(containers, fmt.Sprintf(`{"name":"app-%d","image":"registry.example/team/app:%d.%d",`+
			`"imagePullPolicy":"IfNotPresent","terminationMessagePath":"/dev/termination-log",`+
			`"resources":{"limits":{"cpu":"%dm","memory":"%dMi"},"requests":{"cpu":"100m","memory":"128Mi"}},"containerID":"%016x%016x"}`,
			c, rand.N(9), rand.N(99), 100*rand.N(20), 64*rand.N(32), rand.Uint64(), rand.Uint64()))
	}
	return fmt.Sprintf(`{"kind":"Pod","apiVersion":"v1","metadata":{"name":"app-%d","namespace":"team-%d","uid":"%016x%016x"},`+
		`"spec":{"nodeName":"node-%d","containers":[%s]},"status":{"phase":"Running"}}`,
		n, n%50, rand.Uint64(), rand.Uint64(), rand.N(500), strings.Join(containers, ","))
}

// beside records how four writers fare while a chore runs.
func (r *rig) beside(ctx context.Context, name string, chore func(context.Context) error) error {
	taken, err := repeat(ctx, 4, r.randomPut, func(ctx context.Context) error {
		return r.timed(name, func() error { return chore(ctx) })
	})
	if err == nil {
		r.record(name+": puts' 99th percentile, ms", taken.percentile(99))
		r.record(name+": slowest put, ms", taken.percentile(100))
	}
	return err
}

// chores disturbs a cluster that holds two versions of 100,000 objects.
func chores(ctx context.Context, r *rig) error {
	for range 2 {
		if err := r.fill(ctx, 100_000, podLike); err != nil {
			return err
		}
	}
	if err := r.profiled(ctx, "Backup", func() error { return r.beside(ctx, "Backup", r.backUp) }); err != nil {
		return err
	}
	if err := r.profiled(ctx, "Compaction", func() error { return r.beside(ctx, "Compaction", r.compact) }); err != nil {
		return err
	}
	if err := r.sendSnapshot(ctx); err != nil {
		return err
	}
	// Last, because etcd takes no new member during a downgrade.
	return r.profiled(ctx, "Downgrade", func() error { return r.beside(ctx, "Downgrade to 3.6", r.downgrade) })
}

// sendSnapshot adds a learner, and removes it once it has caught up.
func (r *rig) sendSnapshot(ctx context.Context) error {
	// etcd sends a snapshot only once its log has been cut, and accepts a member
	// only after five seconds of health.
	for _, m := range r.Members() {
		m.Flags = []string{"--snapshot-count=100", "--snapshot-catchup-entries=5000"}
		if err := m.Restart(ctx); err != nil {
			return err
		}
	}
	if _, err := repeat(ctx, 16, r.randomPut, pause(6*time.Second)); err != nil {
		return err
	}
	joiner, err := r.Add(ctx, cluster.Settings{Binary: r.Members()[0].Binary, Backend: r.system.backend, Consensus: r.system.consensus}, cluster.Learner)
	if err != nil {
		return err
	}
	if err := r.beside(ctx, "Snapshot transfer", joiner.Restart); err != nil {
		return err
	}
	return r.Remove(ctx, joiner)
}

func (r *rig) backUp(ctx context.Context) error {
	backup, err := r.client(0).Snapshot(ctx)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, backup)
	return errors.Join(err, backup.Close())
}

func (r *rig) compact(ctx context.Context) error {
	now, err := r.client(0).Get(ctx, prefix)
	if err == nil {
		_, err = r.client(0).Compact(ctx, now.Header.Revision, clientv3.WithCompactPhysical())
	}
	return err
}

// downgrade returns once every binary could be replaced.
func (r *rig) downgrade(ctx context.Context) error {
	if _, err := r.client(0).Downgrade(ctx, clientv3.DowngradeEnable, "3.6"); err != nil {
		return err
	}
	return r.AwaitVersions(ctx, cluster.Versions{Cluster: "3.6", Storage: "3.6"})
}

// largeDowngrade makes Rung decompress a million values. etcd has nothing to
// rewrite.
func largeDowngrade(ctx context.Context, r *rig) error {
	const name = "Downgrade of 1M objects"
	if err := r.fill(ctx, 1_000_000, podLike); err != nil {
		return err
	}
	var peak float64
	_, err := repeat(ctx, 1, func(ctx context.Context, _ int) error {
		now, err := anonymousMiB(r.Members()[0].PID())
		peak = max(peak, now)
		return errors.Join(err, pause(50*time.Millisecond)(ctx))
	}, func(ctx context.Context) error { return r.beside(ctx, name, r.downgrade) })
	if err == nil {
		r.record(name+": peak anonymous memory, MiB", peak)
	}
	return err
}

func diskUse(ctx context.Context, r *rig) error {
	member := r.Members()[0]
	if err := r.fill(ctx, 200_000, podLike); err != nil {
		return err
	}
	if err := member.Restart(ctx); err != nil {
		return err
	}
	status, err := member.Status(ctx)
	if err != nil {
		return err
	}
	// Rung's DbSize is at least the data before compression. etcd lacks this metric.
	size, err := member.Metric(ctx, "rung_backend_size_bytes")
	if err != nil {
		size = float64(status.DbSize)
	}
	r.record("200,000 objects: database, MiB", size/(1<<20))
	if err := member.Stop(ctx); err != nil {
		return err
	}
	var blocks int64
	err = filepath.WalkDir(member.DataDir(), func(path string, _ fs.DirEntry, err error) error {
		var stat syscall.Stat_t
		err = errors.Join(err, syscall.Stat(path, &stat))
		blocks += stat.Blocks
		return err
	})
	r.record("200,000 objects: whole directory, MiB", float64(blocks)*512/(1<<20))
	return err
}
