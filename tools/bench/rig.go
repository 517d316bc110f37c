package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

const (
	trialTimeout = 3 * time.Hour
	quotaFlag    = "--quota-backend-bytes=8589934592"
)

// rig is a running cluster of one system, and where its figures go.
type rig struct {
	*cluster.Cluster
	trial   trial
	system  system
	options options
	results *table
	// clients holds one connection to each member.
	clients []*clientv3.Client
	// leases are those of [rig.stockLeases].
	leases []clientv3.LeaseID
	// afterTurn, if not nil, runs after each of the cluster's turns, and is not timed.
	afterTurn func(context.Context) error
	// settledIndex is the log's end at the last [settle], and atRest the least share of a
	// processor that the servers have used in any.
	settledIndex uint64
	atRest       float64
}

// runTrial runs a trial on a cluster of one system, with nothing beside it.
func runTrial(ctx context.Context, t trial, s system, opts options, results *table) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	r, err := startRig(ctx, t, s, opts, results)
	if err != nil {
		return err
	}
	return errors.Join(t.run(ctx, r), r.close())
}

// startRig returns a cluster that is ready for a trial. The caller closes it.
func startRig(ctx context.Context, t trial, s system, opts options, results *table) (*rig, error) {
	first := s
	if t.fromEtcd {
		first = system{binaries: opts.etcd}
	}
	binary, err := first.binaries.Release(cmp.Or(t.release, "3.7"))
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "rung-bench-")
	if err != nil {
		return nil, err
	}
	r := &rig{trial: t, system: s, options: opts, results: results, atRest: restingShare}
	r.Cluster, err = cluster.New(cluster.Config{
		Dir: dir, TLS: t.secure, Auth: t.secure,
		Members: slices.Repeat([]cluster.Settings{{Binary: binary, Backend: first.backend, Consensus: first.consensus}}, t.members),
		Flags:   append([]string{quotaFlag, "--enable-pprof"}, t.flags...),
	})
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	if err = r.connect(ctx); err == nil && t.swap != nil && s.backend != "" {
		err = t.swap(ctx, r)
	}
	if err != nil {
		return nil, errors.Join(err, r.close())
	}
	return r, nil
}

func (r *rig) connect(ctx context.Context) error {
	if err := r.Start(ctx); err != nil {
		return err
	}
	if err := r.AwaitVersions(ctx, cluster.Settled(cmp.Or(r.trial.release, "3.7"))); err != nil {
		return err
	}
	for _, m := range r.Members() {
		client, err := m.Client(ctx)
		if err != nil {
			return err
		}
		r.clients = append(r.clients, client)
	}
	return nil
}

func (r *rig) close() error { return errors.Join(r.Close(), os.RemoveAll(r.Dir())) }

// client spreads numbered clients over the members.
func (r *rig) client(n int) *clientv3.Client { return r.clients[n%len(r.clients)] }

func (r *rig) record(name string, value float64) { r.recordAs(median, name, value) }

func (r *rig) recordAs(s summary, name string, value float64) {
	fmt.Fprintf(os.Stderr, "  %s: %s\n", name, number(value))
	r.results.add(figure{name, s}, r.system.name, value)
}

// timed records how long work takes, in seconds.
func (r *rig) timed(name string, work func() error) error {
	began := time.Now()
	if err := work(); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	r.record(name+", s", time.Since(began).Seconds())
	return nil
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
