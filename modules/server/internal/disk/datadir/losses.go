package datadir

import (
	"fmt"

	"github.com/rungkv/rung/modules/core/consensus"
)

// CheckLog refuses a log that does not belong with the state at a position, and
// reports whether the log continues from there. One that does not is new, or was
// overtaken by a snapshot, and [consensus.Align] resets it.
//
// An entry is durable in the log before it is applied, and a boot is counted
// only once the log has a base.
func (d *Dir) CheckLog(log consensus.Log, state consensus.Position) (continues bool, err error) {
	r, held := d.current(), log.Bounds()
	if held.Base <= state.Index && state.Index <= held.Last {
		if term, err := log.Term(state.Index); err != nil || term == state.Term {
			return err == nil, err
		}
	}
	switch {
	case state.Index < held.Base:
		return false, d.damaged("the state is at index %d but the log starts after %d", state.Index, held.Base)
	case r.Boots == 0:
		return false, nil
	case held.Last == 0:
		return false, d.damaged("the Raft log is empty although this member has run, so its votes and entries are lost")
	case state.Index != r.Snapshot:
		return false, d.damaged("the Raft log is corrupt or has lost its newest segment: it ends at index %d, without the applied entry %d of term %d",
			held.Last, state.Index, state.Term)
	}
	return false, nil
}

// RecordMigrations notes that gen has durably finished a number of migrations.
// It does nothing if a snapshot has replaced gen meanwhile.
func (d *Dir) RecordMigrations(gen Generation, finished uint64) error {
	return d.update(func(r *record) error {
		if r.Generation == gen.number {
			r.Migrations = finished
		}
		return nil
	})
}

// CheckMigrations refuses a state that has gone back to before a migration. The
// log would not repeat that work, so the storage version would be untrue.
func (d *Dir) CheckMigrations(finished uint64) error {
	if r := d.current(); finished < r.Migrations {
		return d.damaged("its state has finished %d of its %d migrations, and so may not be in the form of storage version %s",
			finished, r.Migrations, r.Storage)
	}
	return nil
}

func (d *Dir) damaged(format string, args ...any) error {
	return fmt.Errorf("data directory %s is %w: %s; %s", d.top, ErrDamaged, fmt.Sprintf(format, args...), replaceAdvice)
}
