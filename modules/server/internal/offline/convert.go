package offline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
)

// convert copies every row into a new generation on another engine, compares
// the two, and switches. Until the switch the member is as it was.
func convert(ctx context.Context, env Env, dir *datadir.Dir, name backend.Name, dryRun bool) error {
	driver, err := env.Engines.Backend(name)
	if err != nil {
		return err
	}
	from := dir.Stamp().Backend
	var gen datadir.Generation
	err = env.withState(dir, func(s stopped) error {
		if from == name {
			printf(env.Stdout, "%s is already on %s.\n", dir.Path(), name)
			return nil
		}
		total, err := measure(ctx, s.view)
		if err != nil {
			return err
		}
		if dryRun {
			printf(env.Stdout, "%s can be converted from %s to %s by copying %d rows.\nFree disk needed: at least %s.\nDry run: nothing was changed.\n",
				dir.Path(), from, name, total.Rows, size(total.Bytes))
			return nil
		}
		if err := dir.Tidy(); err != nil {
			return err
		}
		gen, err = fillGeneration(dir, driver, func(to backend.Backend) error {
			meter := newMeter(env.Stderr, fmt.Sprintf("Copying %d rows to %s", total.Rows, name))
			return meter.end(copyTables(ctx, s.view, to, func(copied int64) { meter.advance(copied, total.Bytes) }))
		})
		return err
	})
	switch {
	case err != nil || dryRun:
		return err
	case from == name:
		// A kill after the switch leaves the former generation behind.
		return dir.Tidy()
	}
	former, err := dir.SwitchToCopy(gen, name)
	if err != nil {
		return err
	}
	failpoint.Reach("convert-switched")
	if err := dir.Remove(former); err != nil {
		return err
	}
	printf(env.Stdout, "Converted %s from %s to %s.\n", dir.Path(), from, name)
	return nil
}

func measure(ctx context.Context, view backend.View) (total schema.Volume, err error) {
	for _, t := range migration.Schema().Tables() {
		rows := view.Cursor(t.ID, nil, nil)
		for ctx.Err() == nil && rows.Next() {
			total.Rows++
			total.Bytes += int64(len(rows.Key()) + len(rows.Value()))
		}
		if err := rows.Close(); err != nil {
			return total, err
		}
	}
	return total, ctx.Err()
}

// copyTables ends with the first table, the member's progress, so that a backend
// that damage takes back to the middle of the copy does not pass for whole.
func copyTables(ctx context.Context, from backend.View, to backend.Backend, progress func(bytes int64)) error {
	var copied int64
	tables := migration.Schema().Tables()
	for _, t := range slices.Concat(tables[1:], tables[:1]) {
		err := copyTable(ctx, from, to, t.ID, func(bytes int64) {
			copied += bytes
			progress(copied)
			failpoint.Reach("convert-batch")
		})
		if err == nil {
			err = storage.Read(to, func(view backend.View) error { return compareTable(from, view, t.ID) })
		}
		if err != nil {
			return fmt.Errorf("copy table %s: %w", t.Name, err)
		}
	}
	return nil
}

func copyTable(ctx context.Context, from backend.View, to backend.Backend, t backend.Table, committed func(bytes int64)) (err error) {
	rows := from.Cursor(t, nil, nil)
	defer func() { err = errors.Join(err, rows.Close()) }()
	for more := rows.Next(); more; {
		var spent schema.Volume
		err := storage.Write(to, func(b backend.Batch) error {
			for ; more && spent.Rows < batchLimit.Rows && spent.Bytes < batchLimit.Bytes; more = rows.Next() {
				if err := b.Put(t, rows.Key(), rows.Value()); err != nil {
					return err
				}
				spent.Rows++
				spent.Bytes += int64(len(rows.Key()) + len(rows.Value()))
			}
			return ctx.Err()
		})
		if err != nil {
			return err
		}
		committed(spent.Bytes)
	}
	return nil
}

func compareTable(original, copied backend.View, t backend.Table) (err error) {
	want, got := original.Cursor(t, nil, nil), copied.Cursor(t, nil, nil)
	defer func() { err = errors.Join(err, want.Close(), got.Close()) }()
	for want.Next() {
		if !got.Next() || !bytes.Equal(want.Key(), got.Key()) || !bytes.Equal(want.Value(), got.Value()) {
			return fmt.Errorf("the copy differs at row %x; the member is unchanged", want.Key())
		}
	}
	if got.Next() {
		return fmt.Errorf("the copy has an extra row %x; the member is unchanged", got.Key())
	}
	return nil
}
