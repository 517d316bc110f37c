package consensussuite

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/consensus"
)

// state is the content of a state machine: all that it has applied.
type state struct {
	At     consensus.Position
	Events []event
}

// shared returns a copy that is safe from the original's appends.
func (s state) shared() state {
	s.Events = slices.Clip(s.Events)
	return s
}

// machine is a [consensus.StateMachine] that passes each entry to the checker.
type machine struct {
	id      consensus.ID
	checker *checker
	// applies holds up Apply, and installed an Install that has done its work.
	applies, installed gate
	// The faults make the calls that they name fail. With stallSnapshots, a
	// snapshot's last byte is never written.
	failApply, failStage, failInstall, stallSnapshots atomic.Bool
	// stopped is set once the node has stopped.
	stopped  atomic.Bool
	changing atomic.Bool
	// stages and installs count calls. open counts the snapshots, captured or
	// staged, that have not been ended.
	stages, installs, open atomic.Int32

	mu            sync.Mutex
	live, durable state
}

func newMachine(id consensus.ID, r *checker, content state) *machine {
	return &machine{id: id, checker: r, live: content.shared(), durable: content.shared()}
}

func (m *machine) current() state {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.live.shared()
}

// sync makes the present state durable, and returns its index.
func (m *machine) sync() consensus.Index {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.durable = m.live.shared()
	return m.durable.At.Index
}

// afterRestart returns what a restarted member finds.
func (m *machine) afterRestart() state {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.durable
}

func (m *machine) has(command string) bool {
	for _, e := range slices.Backward(m.current().Events) {
		if e.Command == command {
			return true
		}
	}
	return false
}

// beginChange starts an Apply or an Install, and returns what ends it.
func (m *machine) beginChange() (end func()) {
	if m.stopped.Load() {
		_ = m.checker.violate("member %v changed its state after Stop", m.id)
	}
	if m.changing.Swap(true) {
		_ = m.checker.violate("member %v ran two calls of Apply or Install at once", m.id)
	}
	return func() { m.changing.Store(false) }
}

func (m *machine) Position() consensus.Position { return m.current().At }

func (m *machine) Apply(entries []consensus.Entry) error {
	defer m.beginChange()()
	m.applies.pass(nil)
	if m.failApply.Load() {
		return errInjected
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s := &m.live
	for _, entry := range entries {
		if entry.Index <= s.At.Index || entry.Term < s.At.Term {
			return m.checker.violate("member %v was given entry %d of term %d after %d of term %d", m.id, entry.Index, entry.Term, s.At.Index, s.At.Term)
		}
		m.checker.checkDurability(m.id, entry, s.At.Configuration.Voters)
		s.At.Index, s.At.Term = entry.Index, entry.Term
		e := event{Index: entry.Index, Command: string(entry.Command)}
		if c := entry.Configuration; c != nil {
			if c.Index != entry.Index || !slices.IsSorted(c.Voters) || !slices.IsSorted(c.Learners) {
				return m.checker.violate("member %v was given the ill-formed configuration %+v at %d", m.id, *c, entry.Index)
			}
			s.At.Configuration, e.Configuration = *c, fmt.Sprint(c.Voters, c.Learners)
		}
		if e.Command != "" || e.Configuration != "" {
			m.checker.checkAgreement(m.id, len(s.Events), e)
			s.Events = append(s.Events, e)
		}
	}
	return nil
}

func (m *machine) Snapshot() (consensus.Snapshot, error) {
	m.open.Add(1)
	return snapshot{m, m.current()}, nil
}

func (m *machine) Stage(r io.Reader) (consensus.Staged, error) {
	m.stages.Add(1)
	if m.failStage.Load() {
		return nil, errInjected
	}
	var content state
	if err := gob.NewDecoder(r).Decode(&content); err != nil {
		return nil, err
	}
	m.open.Add(1)
	return snapshot{m, content}, nil
}

// snapshot is a state that a machine has captured or staged.
type snapshot struct {
	machine *machine
	content state
}

func (s snapshot) Position() consensus.Position { return s.content.At }

func (s snapshot) WriteTo(w io.Writer) (int64, error) {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(s.content); err != nil {
		return 0, err
	}
	if s.machine.stallSnapshots.Load() {
		encoded.Truncate(encoded.Len() - 1)
	}
	return encoded.WriteTo(w)
}

func (s snapshot) Close() error {
	s.Discard()
	return nil
}

func (s snapshot) Discard() { s.machine.open.Add(-1) }

func (s snapshot) Install() error {
	m := s.machine
	defer m.beginChange()()
	m.open.Add(-1)
	if m.failInstall.Load() {
		return errInjected
	}
	if at := m.Position().Index; s.content.At.Index < at {
		return m.checker.violate("member %v installed a snapshot at %d over its state at %d", m.id, s.content.At.Index, at)
	}
	m.mu.Lock()
	m.live, m.durable = s.content.shared(), s.content.shared()
	m.mu.Unlock()
	m.installs.Add(1)
	m.installed.pass(nil)
	return nil
}
