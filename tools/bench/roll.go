package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// rollPause follows each member's return. gRPC redials a stopped member only
// after about a second, so a faster roll would leave a client with no
// connection at all. The trials in rollout.go measure such rolls.
const rollPause = 600 * time.Millisecond

// roundTrip goes from 3.6 to 3.7 and back, under 16 writers that neither pause
// nor retry.
func roundTrip(ctx context.Context, r *rig) error {
	name := "Round trip: "
	if r.trial.secure {
		name = "Round trip with TLS and auth: "
	}
	client := r.ClientConfig()
	client.DialOptions = nil // the stock client
	writers, err := load.Start(ctx, load.Config{Client: client, Writers: 16, Interval: time.Nanosecond})
	if err != nil {
		return err
	}
	defer writers.Close()

	if err := r.roll(ctx, "3.7", name+"version settled after the last upgrade, worst, ms"); err != nil {
		return err
	}
	began := time.Now()
	if err := r.downgrade(ctx); err != nil {
		return err
	}
	r.record(name+"downgrade enabled to data rewritten, ms", milliseconds(time.Since(began)))
	if err := r.roll(ctx, "3.6", name+"version settled after the last downgrade, worst, ms"); err != nil {
		return err
	}

	history, err := writers.Stop(ctx)
	if err != nil {
		return err
	}
	summary := history.Summary()
	r.recordAs(total, name+"requests", float64(len(history.Operations)))
	r.recordAs(total, name+"failed requests", float64(summary.Failed+summary.Unknown))
	r.record(name+"slowest request, ms", milliseconds(summary.Slowest))
	r.recordAs(worst, name+"slowest request of all, ms", milliseconds(summary.Slowest))
	broken := 0.0
	if violation := errors.Join(check.Writes(history), check.Watches(history), check.Leases(history)); violation != nil {
		fmt.Fprintln(os.Stderr, violation)
		broken = 1
	}
	r.recordAs(total, name+"trips that lost or repeated a write, event or lease", broken)
	return nil
}

// roll restarts each member in turn with a plain SIGTERM, wherever the leader is.
func (r *rig) roll(ctx context.Context, to cluster.Release, figure string) error {
	binary, err := r.system.binaries.Release(to)
	if err != nil {
		return err
	}
	for _, m := range r.Members() {
		m.Binary = binary
		if err := errors.Join(pause(rollPause)(ctx), m.Stop(ctx)); err != nil {
			return err
		}
		if err := startHealthy(ctx, m); err != nil {
			return err
		}
	}
	returned := time.Now()
	if err := r.AwaitVersions(ctx, cluster.Settled(to)); err != nil {
		return err
	}
	r.recordAs(worst, figure, milliseconds(time.Since(returned)))
	return nil
}
