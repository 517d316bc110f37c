package replay

import (
	"context"
	"errors"
	"log/slog"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/overlay"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
)

// InMemory returns the rows that stored would have after every entry of the log.
// Neither changes: what the entries write is kept in an overlay. The view reads
// stored, and closing it leaves that open.
func InMemory(ctx context.Context, binary release.Binary, log Log, stored backend.Reader) (backend.View, Tail, error) {
	rows := overlay.New(stored)
	s, err := openOverlay(binary, log.Dir, rows)
	if err != nil {
		return nil, Tail{}, err
	}
	tail, err := log.Tail(ctx, s.machine.Position())
	if err == nil {
		err = s.applyLog(ctx, log, tail.Last)
	}
	if err != nil {
		return nil, Tail{}, err
	}
	view, err := rows.View()
	return view, tail, err
}

// Committed applies the log to the directory's state through an index that is
// known to be committed, as a running member would, and makes the result durable.
//
// A restored member that is alone then makes the jump that it awaits, to where the time
// says. A migration could only give it the fixed one on which several members agree.
func Committed(ctx context.Context, binary release.Binary, log Log, driver backend.Driver, through consensus.Index, unixMicros int64) error {
	return inPlace(ctx, binary, log, driver, func(s state, tail Tail) error {
		err := s.applyLog(ctx, log, min(through, tail.Committed))
		if err != nil || !s.Keys.AwaitsJump() || len(s.Members.Current().Members) > 1 {
			return err
		}
		return s.jump(unixMicros)
	})
}

// state is a state machine that no consensus node drives.
type state struct {
	machine.Parts
	machine *machine.Machine
}

func open(binary release.Binary, dir *datadir.Dir, driver backend.Driver, stamp membership.Storage) (s state, err error) {
	s.Parts = machine.NewParts(binary, stamp)
	s.machine, err = machine.Open(machine.Config{
		Release: binary, Dir: dir, Driver: driver, Parts: s.Parts,
		OnFailure: func(error) {}, // the call that failed returns it
		Logger:    slog.New(slog.DiscardHandler),
	})
	return s, err
}

// openOverlay returns a state that writes nothing to dir, and need not be closed.
func openOverlay(binary release.Binary, dir *datadir.Dir, rows *overlay.Backend) (state, error) {
	return open(binary, dir, overlayDriver{rows}, nil)
}

type overlayDriver struct{ rows *overlay.Backend }

func (overlayDriver) Name() backend.Name { return "overlay" }

func (d overlayDriver) Open(string, backend.Options) (backend.Backend, error) { return d.rows, nil }

// inPlace calls change with the directory's own state, and then makes that
// durable. The log must be open for writing.
func inPlace(ctx context.Context, binary release.Binary, log Log, driver backend.Driver, change func(state, Tail) error) (err error) {
	s, err := open(binary, log.Dir, driver, log.Dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.machine.Close(context.WithoutCancel(ctx))) }()
	if err := storage.Read(s.machine, func(view backend.View) error { return migration.CheckFinished(view, log.Dir) }); err != nil {
		return err
	}
	tail, err := log.Tail(ctx, s.machine.Position())
	if err != nil {
		return err
	}
	// A killed process may have left entries that it never synced, and a state must
	// not get ahead of its log.
	if err := errors.Join(consensus.Align(log.Records, s.machine.Position()), log.Records.Sync()); err != nil {
		return err
	}
	return change(s, tail)
}

func (s state) applyLog(ctx context.Context, log Log, through consensus.Index) error {
	return log.read(ctx, s.machine.Position(), through, func(entries []consensus.Entry) error {
		if err := s.machine.Apply(entries); err != nil {
			return err
		}
		failpoint.Reach("replay-batch")
		return nil
	})
}
