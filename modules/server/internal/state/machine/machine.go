package machine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/pace"
	"github.com/rungkv/rung/modules/server/internal/base/timing"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/snapshot"
	"github.com/rungkv/rung/modules/server/internal/disk/undo"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// Config is what a Machine needs.
type Config struct {
	Release release.Binary
	Dir     *datadir.Dir
	Driver  backend.Driver
	Parts   Parts

	// OnFailure is told of the error after which nothing more is written.
	OnFailure func(error)
	// Observer may be nil.
	Observer Observer
	// Journal may be nil.
	Journal Journal
	Logger  *slog.Logger
}

// Local is this run of this member, whose commands are answered.
type Local struct {
	Member consensus.ID
	Boot   uint64
	// Resolve is called after each batch of entries, and must not keep the slice.
	Resolve func([]command.Outcome)
	// StateReplaced, if not nil, is called when a snapshot has been installed.
	StateReplaced func()
}

// Machine is one member's copy of the replicated state.
type Machine struct {
	cfg       Config
	metrics   machineMetrics
	cursor    cursor
	backend   atomic.Pointer[sharedBackend]
	transfers snapshot.Transfers
	// retiring counts the replaced backends that still have readers.
	retiring sync.WaitGroup
	// reconfigured is raised when Raft's configuration has changed.
	reconfigured wake.Signal
	interrupted  atomic.Bool
	digests      digests
	// stopped is why nothing more may be written.
	stopped atomic.Pointer[error]
	// publishing is held while the backend is ahead of the published state.
	publishing sync.Mutex

	// writing orders every write, and guards the fields below.
	writing  sync.Mutex
	pending  writers
	local    Local
	sessions sessions
	outcomes []command.Outcome
	meter    meter
	notes    notes
}

// Open loads the directory's live state into the parts.
func Open(cfg Config) (*Machine, error) {
	m := &Machine{cfg: cfg, pending: cfg.Parts.writers(), metrics: newMachineMetrics(), reconfigured: wake.NewSignal()}
	m.cfg.Driver = m.Pacer(pace.Awaited).Driver(cfg.Driver)
	opened, err := m.cfg.Driver.Open(cfg.Dir.Live().Path(), backend.Options{Logger: cfg.Logger})
	if err != nil {
		return nil, fmt.Errorf("cannot open the %s backend in %s: %w", cfg.Driver.Name(), cfg.Dir.Path(), err)
	}
	if rolledBack, err := undo.RollBack(opened); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot load %s: %w", cfg.Dir.Path(), err), opened.Close())
	} else if rolledBack {
		cfg.Logger.Info("rolled back a large write that a crash had interrupted; the log still has it")
	}
	if err := m.load(share(opened)); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot load %s: %w", cfg.Dir.Path(), err), m.Close(context.Background()))
	}
	return m, nil
}

// load makes s the machine's backend, even if it then fails.
func (m *Machine) load(s *sharedBackend) error {
	m.publishing.Lock()
	defer m.publishing.Unlock()
	m.backend.Store(s)
	view, err := s.View()
	if err != nil {
		return err
	}
	at, sessions, err := readProgress(view)
	if err == nil {
		err = m.pending.load(view)
	}
	if err := errors.Join(err, view.Close()); err != nil {
		return err
	}
	before := m.Position()
	m.sessions = sessions
	m.cfg.Parts.state.SetPosition(at)
	if err := m.cfg.Parts.Keys.Load(s); err != nil {
		return err
	}
	m.noteLoad()
	m.announce(before)
	return nil
}

// announce wakes those who wait for the position to move on.
func (m *Machine) announce(before consensus.Position) {
	at := m.Position()
	m.cursor.set(at.Index)
	if at.Configuration.Index != before.Configuration.Index {
		m.reconfigured.Raise()
	}
}

// LastBoot returns the newest boot of a member that the state has seen.
func (m *Machine) LastBoot(member consensus.ID) uint64 {
	m.writing.Lock()
	defer m.writing.Unlock()
	for _, s := range m.sessions {
		if consensus.ID(s.Member) == member {
			return s.Boot
		}
	}
	return 0
}

// Answer names the proposer that receives results.
func (m *Machine) Answer(local Local) {
	m.writing.Lock()
	defer m.writing.Unlock()
	m.local = local
}

// Position implements consensus.StateMachine.
func (m *Machine) Position() consensus.Position { return m.cfg.Parts.state.Position() }

// WaitApplied returns once readers see the effects of an index.
func (m *Machine) WaitApplied(ctx context.Context, index consensus.Index) error {
	return m.cursor.wait(ctx, index)
}

// Reconfigured tells its one reader that Raft's configuration has changed.
func (m *Machine) Reconfigured() <-chan struct{} { return m.reconfigured }

// Update commits local work that no entry asked for, such as a migration. An
// error from change halts the machine.
func (m *Machine) Update(change func(backend.Batch) error) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	return m.write(func(b backend.Batch, _ *mvcc.Writer) error { return change(b) })
}

// UpdateKeys is Update for the key-value store's own housekeeping.
func (m *Machine) UpdateKeys(change func(*mvcc.Writer) error) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	return m.write(func(_ backend.Batch, keys *mvcc.Writer) error { return change(keys) })
}

// write commits and publishes one batch. The caller holds the write lock.
func (m *Machine) write(fill func(backend.Batch, *mvcc.Writer) error) error {
	if err := m.halted(); err != nil {
		return err
	}
	batch, err := m.backend.Load().Batch()
	if err != nil {
		return m.halt(err)
	}
	batch = migration.Schema().Guard(batch, m.pending.Members.ClusterVersion)
	keys := m.cfg.Parts.Keys.Writer(&m.meter)
	m.meter.begin(batch, keys)
	defer m.meter.end()
	if err = fill(&m.meter, keys); err == nil {
		err = keys.Flush()
	}
	if err != nil {
		batch.Discard()
		return m.halt(err)
	}
	m.publishing.Lock()
	defer m.publishing.Unlock()
	began := timing.Now()
	if err := batch.Commit(); err != nil {
		return m.halt(err)
	}
	m.metrics.commit.Since(began)
	if err := keys.Publish(); err != nil {
		return m.halt(err)
	}
	m.noteCommit()
	return nil
}

// halt stops all writing if err is not nil, and reports the first such failure.
func (m *Machine) halt(err error) error {
	if err != nil && m.stop(err) {
		m.cfg.OnFailure(err)
	}
	return err
}

// stop lets no further batch begin, and reports whether this is the first reason.
func (m *Machine) stop(reason error) bool { return m.stopped.CompareAndSwap(nil, &reason) }

// halted returns why nothing more may be written, or nil.
func (m *Machine) halted() error {
	if reason := m.stopped.Load(); reason != nil {
		return *reason
	}
	return nil
}

// use runs f on the live backend, which stays open meanwhile.
func (m *Machine) use(f func(*sharedBackend) error) error {
	for {
		s := m.backend.Load()
		if s.acquire() {
			defer s.release()
			return f(s)
		}
		if m.backend.Load() == s {
			return errClosed
		}
	}
}

// View returns the committed rows, once the parts show all that they hold.
func (m *Machine) View() (backend.View, error) {
	view, err := m.view()
	m.publishing.Lock()
	defer m.publishing.Unlock()
	return view, err
}

// view returns a view of the live backend, without waiting for a commit in progress.
func (m *Machine) view() (view backend.View, err error) {
	err = m.use(func(s *sharedBackend) error {
		view, err = s.View()
		return err
	})
	return view, err
}

// Pacer starts to pace a piece of background work.
func (m *Machine) Pacer(rate pace.Rate) *pace.Pacer { return pace.New(rate, m.cfg.Parts.Keys.Busy) }

// Sync makes durable all that the parts have shown so far, and returns a
// durable position.
func (m *Machine) Sync() (consensus.Position, error) {
	at := m.Position()
	if err := m.halted(); err != nil {
		return at, err
	}
	return at, m.halt(m.use(func(s *sharedBackend) error { return s.Sync() }))
}

// Size reports the backend's footprint.
func (m *Machine) Size() (size backend.Size) {
	_ = m.use(func(s *sharedBackend) error { size = s.Size(); return nil }) // zero once closed
	return size
}

// Defragment returns unused space to the file system, beside traffic.
func (m *Machine) Defragment(ctx context.Context) error {
	defer m.metrics.defragment.Since(timing.Now())
	m.metrics.defragmenting.Inc()
	defer m.metrics.defragmenting.Dec()
	if err := m.use(func(s *sharedBackend) error { return s.Defragment(ctx) }); err != nil {
		return err
	}
	// The published view pins what was replaced, until the next write.
	return m.Update(func(backend.Batch) error { return nil })
}

// Close makes the state durable, and closes the backend if its last reader
// leaves before ctx ends.
func (m *Machine) Close(ctx context.Context) error {
	m.writing.Lock()
	m.stop(errClosed)
	m.writing.Unlock()
	m.cfg.Parts.Keys.Close()
	err := m.backend.Load().retire(ctx)
	m.retiring.Wait()
	return err
}
