package undo

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/disk/overlay"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/format/row"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// RollBack takes out of an engine the parts of a batch that a crash interrupted,
// and reports whether there were any. It can itself be interrupted.
func RollBack(b backend.Backend) (rolledBack bool, err error) {
	for from := listKey(0); ; {
		var key, list []byte
		err := storage.Read(b, func(view backend.View) error {
			lists := view.Cursor(tables.Progress, from, append(listKey(progressList), 0))
			if lists.Next() {
				key, list = bytes.Clone(lists.Key()), bytes.Clone(lists.Value())
			}
			return lists.Close()
		})
		if err != nil || key == nil {
			return rolledBack, err
		}
		err = storage.Write(b, func(batch backend.Batch) error {
			return errors.Join(restore(batch, list), batch.Delete(tables.Progress, key))
		})
		if err != nil {
			return true, fmt.Errorf("cannot roll back a write that a crash interrupted: %w", err)
		}
		rolledBack, from = true, append(key, 0)
		failpoint.Reach("rollback-batch")
	}
}

func restore(b backend.Batch, list []byte) error {
	saved, err := row.Parse(list)
	for i := 0; i < len(saved) && err == nil; i++ {
		err = saved[i].Apply(b)
	}
	return err
}

// Before returns the rows that [RollBack] would leave, and changes none. The result
// reads stored, and need not be closed.
func Before(stored backend.View) (backend.View, error) {
	rows := overlay.New(stored)
	rolledBack, err := RollBack(rows)
	if err != nil || !rolledBack {
		return stored, err
	}
	return rows.View()
}
