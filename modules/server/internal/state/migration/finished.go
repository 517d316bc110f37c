package migration

import (
	"encoding/binary"
	"fmt"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// finishedKey is the row that counts the migrations of one backend. They are
// not in the log, so the stamp repeats the count in order to notice their loss.
const finishedKey = "finished"

// readFinished returns the number of migrations that a state has been through.
func readFinished(r backend.Reader) (uint64, error) {
	row, found, err := r.Get(tables.Migration, []byte(finishedKey))
	if err != nil || !found {
		return 0, err
	}
	if len(row) != 8 {
		return 0, fmt.Errorf("the count of migrations is damaged (%d bytes); replace this member or restore a backup", len(row))
	}
	return binary.BigEndian.Uint64(row), nil
}

// Finish counts one more migration, in or after its last batch.
func Finish(b backend.Batch) (finished uint64, err error) {
	if finished, err = readFinished(b); err != nil {
		return 0, err
	}
	finished++
	return finished, b.Put(tables.Migration, []byte(finishedKey), binary.BigEndian.AppendUint64(nil, finished))
}

// CheckFinished refuses a state that lacks a migration which its directory
// records.
func CheckFinished(r backend.Reader, dir *datadir.Dir) error {
	finished, err := readFinished(r)
	if err != nil {
		return err
	}
	return dir.CheckMigrations(finished)
}
