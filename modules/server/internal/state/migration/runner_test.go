package migration_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/snapshot"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

var v34, v37 = version.MustParse("3.4"), version.MustParse("3.7")

// dataTables do not record the log's position or the cluster version.
var dataTables = []backend.Table{tables.Leases, tables.Auth, tables.Store, tables.Keys, tables.History, tables.Counts, tables.LeaseKeys, tables.Hashes}

func populated(t *testing.T, at version.Version) *statetest.Member {
	m := statetest.Found(t, at)
	m.Populate()
	return m
}

func TestGoingDownGivesTheRowsThatTheTargetWrites(t *testing.T) {
	releases := release.All().Releases()
	for i, from := range releases {
		for _, to := range releases[:i] {
			t.Run(fmt.Sprintf("%s to %s", from.Version, to.Version), func(t *testing.T) {
				m, native := populated(t, from.Version), populated(t, to.Version)

				var stream bytes.Buffer
				m.Read(func(view backend.View) {
					_, err := snapshot.Write(&stream, view, migration.Schema(), to.Version)
					statetest.Check(t, err)
				})
				r, err := snapshot.Open(&stream, to.Version)
				statetest.Check(t, err)
				received := backendtest.New()
				statetest.Check(t, r.CopyTo(received, migration.Schema()))
				view, err := received.View()
				statetest.Check(t, err)
				statetest.Equal(t, statetest.Content(t, view), native.Content())
				if e, err := migration.Estimate(t.Context(), view, from.Version, to.Version, func(int) bool { return true }); err != nil || e.Rewritten.Rows+e.Dropped.Rows > 0 {
					t.Errorf("the snapshot holds later rows: %+v, %v", e, err)
				}

				statetest.Check(t, migration.NewRunner(m.Machine, m.Dir).Run(t.Context(), from.Version, to.Version, 1))
				statetest.Equal(t, m.Rows(dataTables...), native.Rows(dataTables...))
			})
		}
	}
}

// busyHost does something else after each batch.
type busyHost struct {
	migration.Host
	between func()
}

func (h busyHost) Update(change func(backend.Batch) error) error {
	defer h.between()
	return h.Host.Update(change)
}

func TestAnUndoneMigrationIsNoticed(t *testing.T) {
	m := populated(t, v37)
	m.Read(func(before backend.View) {
		statetest.Check(t, migration.NewRunner(m.Machine, m.Dir).Run(t.Context(), v37, v34, 1))
		if err := migration.CheckFinished(before, m.Dir); !errors.Is(err, datadir.ErrDamaged) {
			t.Errorf("the earlier state gave %v", err)
		}
	})
	m.Read(func(after backend.View) { statetest.Check(t, migration.CheckFinished(after, m.Dir)) })
}

func TestRunResumesBesideTraffic(t *testing.T) {
	const keys = 2000
	m, native := populated(t, v37), populated(t, v34)
	put := func(key string) {
		m.Apply(statetest.Put(key, statetest.Compressible))
		native.Apply(statetest.Put(key, statetest.Compressible))
	}
	for i := range keys {
		put(fmt.Sprint(i))
	}
	m.Apply(m.Cluster(membership.Downgrade(v34)))
	m.Read(func(view backend.View) {
		if e, err := migration.Estimate(t.Context(), view, v37, v34, func(int) bool { return true }); err != nil || e.Rewritten.Rows != keys+1 || e.Dropped.Rows != 1 {
			t.Fatalf("%+v, %v", e, err)
		}
	})

	// Each run is interrupted after one batch, so only the cursor ends this.
	for runs := 1; ; runs++ {
		ctx, cancel := context.WithCancel(t.Context())
		var runner *migration.Runner
		runner = migration.NewRunner(busyHost{m.Machine, func() {
			if p := runner.Progress(); p.Done() && p.Scanned < p.Total || p.Total < keys || runs > 1 && p.Scanned == 0 {
				t.Errorf("run %d reports %+v", runs, p)
			}
			put("0")
			cancel()
		}}, m.Dir)
		err := runner.Run(ctx, v37, v34, 1)
		cancel()
		if err == nil && runs > 4 {
			break
		}
		if !errors.Is(err, context.Canceled) || runs > 20 {
			t.Fatalf("run %d: %v", runs, err)
		}
	}
	statetest.Equal(t, m.Rows(dataTables...), native.Rows(dataTables...))
}

func TestRunEndsThoughWritesOutpaceIt(t *testing.T) {
	const rowsBetweenBatches, maxBatches = 300, 20
	m, native := populated(t, v37), populated(t, v34)
	write := func() {
		for i := range rowsBetweenBatches {
			m.Apply(statetest.Put(fmt.Sprint(i), statetest.Compressible))
			native.Apply(statetest.Put(fmt.Sprint(i), statetest.Compressible))
		}
	}
	write()
	m.Apply(m.Cluster(membership.Downgrade(v34)))

	batches := 0
	runner := migration.NewRunner(busyHost{m.Machine, func() {
		if batches++; batches > maxBatches {
			t.Fatalf("still running after %d batches", maxBatches)
		}
		write()
	}}, m.Dir)
	statetest.Check(t, runner.Run(t.Context(), v37, v34, 1))
	statetest.Equal(t, m.Rows(dataTables...), native.Rows(dataTables...))
}
