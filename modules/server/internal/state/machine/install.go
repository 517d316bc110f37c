package machine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/base/timing"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/snapshot"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
)

// Received is a snapshot that is durable in a generation of its own.
type Received struct {
	Generation datadir.Generation
	// Backend is open, and the receiver's to close.
	Backend  backend.Backend
	Version  version.Version
	Position consensus.Position
}

// Receive stores a snapshot stream in dir, beside any live state.
func Receive(r io.Reader, binary release.Binary, dir *datadir.Dir, driver backend.Driver, logger *slog.Logger) (*Received, error) {
	stream, err := snapshot.Open(r, binary.Version())
	if err != nil {
		return nil, err
	}
	got := &Received{Version: stream.Version()}
	if got.Generation, err = dir.NewGeneration(); err != nil {
		return nil, err
	}
	if got.Backend, err = driver.Open(got.Generation.Path(), backend.Options{Logger: logger}); err != nil {
		return nil, errors.Join(err, dir.Remove(got.Generation))
	}
	if err := got.fill(stream); err != nil {
		return nil, errors.Join(err, got.Backend.Close(), dir.Remove(got.Generation))
	}
	failpoint.Reach("snapshot-staged")
	return got, nil
}

func (r *Received) fill(stream *snapshot.Reader) error {
	if err := stream.CopyTo(r.Backend, migration.Schema()); err != nil {
		return err
	}
	return storage.Read(r.Backend, func(view backend.View) (err error) {
		r.Position, err = ReadPosition(view)
		return err
	})
}

type staged struct {
	machine *Machine
	*Received
}

// Stage implements consensus.StateMachine.
func (m *Machine) Stage(r io.Reader) (consensus.Staged, error) {
	defer m.metrics.stage.Since(timing.Now())
	got, err := Receive(r, m.cfg.Release, m.cfg.Dir, m.cfg.Driver, m.cfg.Logger)
	if err != nil {
		return nil, err
	}
	return staged{m, got}, nil
}

func (s staged) Position() consensus.Position { return s.Received.Position }

func (s staged) Discard() { s.machine.dispose(share(s.Backend), s.Generation) }

func (s staged) Install() error {
	m := s.machine
	m.metrics.installing.Inc()
	defer m.metrics.installing.Dec()
	m.writing.Lock()
	defer m.writing.Unlock()
	if err := m.halted(); err != nil {
		return errors.Join(err, s.Backend.Close())
	}
	former, err := m.cfg.Dir.SwitchToSnapshot(s.Generation, s.Position().Index, s.Version)
	if err != nil {
		return m.halt(errors.Join(fmt.Errorf("cannot install a snapshot: %w", err), s.Backend.Close()))
	}
	failpoint.Reach("snapshot-installed")

	replaced := m.backend.Load()
	defer m.retiring.Go(func() { m.dispose(replaced, former) })
	if err := m.load(share(s.Backend)); err != nil {
		return m.halt(fmt.Errorf("cannot load a snapshot: %w", err))
	}
	if m.local.StateReplaced != nil {
		m.local.StateReplaced()
	}
	m.cfg.Logger.Info("installed snapshot", "index", uint64(s.Position().Index), "storage-version", s.Version.String())
	return nil
}

// dispose deletes a backend once its last reader has gone.
func (m *Machine) dispose(s *sharedBackend, generation datadir.Generation) {
	if err := errors.Join(s.retire(context.Background()), m.cfg.Dir.Remove(generation)); err != nil {
		m.cfg.Logger.Warn("could not delete a replaced state; the next start will", "path", generation.Path(), "error", err)
	}
}
