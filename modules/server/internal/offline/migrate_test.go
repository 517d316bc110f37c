package offline

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

var dataTables = []backend.Table{tables.Leases, tables.Auth, tables.Store, tables.Keys, tables.History, tables.Counts, tables.LeaseKeys, tables.Hashes}

// hooked is an engine that calls its owner at each write.
type hooked struct {
	backend.Driver
	committed func()
	drops     func(backend.Table) bool
}

type hookedBackend struct {
	backend.Backend
	hooks hooked
}

type hookedBatch struct {
	backend.Batch
	of hookedBackend
}

func (h hooked) Open(dir string, opts backend.Options) (backend.Backend, error) {
	be, err := h.Driver.Open(dir, opts)
	return hookedBackend{be, h}, err
}

func (be hookedBackend) Batch() (backend.Batch, error) {
	b, err := be.Backend.Batch()
	return hookedBatch{b, be}, err
}

func (b hookedBatch) Put(t backend.Table, key, value []byte) error {
	if b.of.hooks.drops != nil && b.of.hooks.drops(t) {
		return nil
	}
	return b.Batch.Put(t, key, value)
}

func (b hookedBatch) Commit() error {
	err := errors.Join(b.Batch.Commit(), b.of.Sync())
	if b.of.hooks.committed != nil {
		b.of.hooks.committed()
	}
	return err
}

// kills runs a command on path, and returns a copy of the directory as a kill
// after each batch would have left it.
func kills(t *testing.T, path string, args ...string) (images []string) {
	t.Helper()
	var engines []backend.Driver
	for _, d := range drivers {
		engines = append(engines, hooked{Driver: d, committed: func() {
			images = append(images, t.TempDir())
			check(t, os.CopyFS(images[len(images)-1], os.DirFS(path)))
		}})
	}
	runOn(t, engines, exitOK, append(args, "--data-dir", path)...)
	if len(images) < 3 {
		t.Fatalf("there were only %d batches", len(images))
	}
	return images
}

func TestMigrateDownSurvivesKillsAndKeepsTheTail(t *testing.T) {
	m, native := shared(t, v37), shared(t, v34)
	m.Append(statetest.Put("acknowledged", statetest.Compressible))
	native.Apply(statetest.Put("acknowledged", statetest.Compressible))
	path, applied := m.Dir.Path(), m.Machine.Position().Index
	refuse(t, exitFailure, "in use", "migrate", "--data-dir", path, "--target-version", "3.4", "--timeout", "1ms")
	m.Close()
	unchanged(t, path, func() {
		mentions(t, succeed(t, "migrate", "--data-dir", path, "--target-version", "3.4", "--dry-run"),
			"history.compressed_payload  1 of 7", "drop table  hashes", "leases.time_left", "kept: 1")
	})

	images := kills(t, path, "migrate", "--target-version", "3.4")
	for _, image := range images {
		if _, err := datadir.Open(image, datadir.Wants{Range: release.Stamped().Range()}); !errors.Is(err, datadir.ErrMigrating) {
			t.Fatalf("a server opened a half-migrated directory: %v", err)
		}
		refuse(t, exitFailure, "--target-version 3.4", "migrate", "--data-dir", image, "--target-version", "3.6")
		refuse(t, exitFailure, "--target-version 3.4", "migrate", "--data-dir", image, "--backend", "other")
		succeed(t, "migrate", "--data-dir", image, "--target-version", "3.4")
	}
	for _, dir := range append(images, path) {
		after := statetest.Open(t, dir)
		stamp, state := after.Dir.Stamp(), after.Members.Current()
		if stamp.Storage != v34 || stamp.Mark != "1:3.4.0" || state.Version.Cluster != v34 || state.Generation != 1 || after.Log.Bounds().Base != applied {
			t.Errorf("stamp %+v, state %+v, log %+v", stamp, state, after.Log.Bounds())
		}
		statetest.Equal(t, after.Rows(dataTables...), native.Rows(dataTables...))
		if local := after.Rows(tables.Migration); len(local) != 1 {
			t.Errorf("the count of migrations is not alone in %q", local)
		}
	}
}

func TestMigrateUpAndToTheSameVersion(t *testing.T) {
	m := populated(t, v34)
	path, want := m.Dir.Path(), m.Content()
	m.Close()
	unchanged(t, path, func() { mentions(t, succeed(t, "migrate", "--data-dir", path, "--target-version", "3.4"), "already") })
	for _, args := range [][]string{{"3.4", "--mark"}, {"3.7.0"}} {
		succeed(t, append([]string{"migrate", "--data-dir", path, "--target-version"}, args...)...)
		target, after := version.MustParse(args[0]), statetest.Open(t, path)
		if stamp := after.Dir.Stamp(); stamp.Storage != target || string(stamp.Mark) != "1:"+target.String() || after.Members.ClusterVersion() != target {
			t.Errorf("%+v at cluster version %s", stamp, after.Members.ClusterVersion())
		}
		statetest.Equal(t, after.Content(), want)
		after.Close()
	}
}

func TestConvertSurvivesKills(t *testing.T) {
	every := slices.Concat(dataTables, []backend.Table{tables.Progress, tables.Cluster})
	m := populated(t, v37)
	path, rows, stamp := m.Dir.Path(), m.Rows(every...), m.Dir.Stamp()
	m.Close()
	unchanged(t, path, func() {
		mentions(t, succeed(t, "migrate", "--data-dir", path, "--backend", "other", "--dry-run"), "copying")
	})
	holds := func(dir string, engine backend.Name) {
		after := statetest.Open(t, dir)
		defer after.Close()
		if stamp.Backend = engine; after.Dir.Stamp() != stamp {
			t.Errorf("the stamp is %+v, want %+v", after.Dir.Stamp(), stamp)
		}
		statetest.Equal(t, after.Rows(every...), rows)
	}

	lossy := hooked{Driver: drivers[1], drops: func(t backend.Table) bool { return t == tables.Leases }}
	_, stderr := runOn(t, []backend.Driver{backendtest.Driver{}, lossy}, exitFailure, "migrate", "--data-dir", path, "--backend", "other")
	mentions(t, stderr, "the copy differs")

	images := kills(t, path, "migrate", "--backend", "other")
	holds(path, "other")
	holds(images[0], "memory")
	last := images[len(images)-1]
	succeed(t, "migrate", "--data-dir", last, "--backend", "other")
	mentions(t, succeed(t, "migrate", "--data-dir", last, "--backend", "other"), "already")
	holds(last, "other")
}

func TestAStateFromBeforeAMigrationIsRefused(t *testing.T) {
	m := populated(t, v37)
	path, state, earlier := m.Dir.Path(), m.Dir.Live().Path(), filepath.Join(t.TempDir(), "state")
	m.Close()
	check(t, os.CopyFS(earlier, os.DirFS(state)))
	succeed(t, "migrate", "--data-dir", path, "--target-version", "3.4")
	check(t, errors.Join(os.RemoveAll(state), os.Rename(earlier, state)))
	unchanged(t, path, func() {
		refuse(t, exitFailure, "0 of its 1 migrations", "inspect", "--data-dir", path)
		refuse(t, exitFailure, "0 of its 1 migrations", "migrate", "--data-dir", path, "--backend", "other")
	})
}
