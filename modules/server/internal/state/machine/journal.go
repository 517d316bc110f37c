package machine

import (
	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
)

// Journal hears what the history of the keys does not tell: when each revision was reached, and
// between which revisions the leases and the users changed. It is called on the writer's goroutine.
type Journal interface {
	// Loaded says that the state was replaced.
	Loaded(Step)
	// Committed follows each batch that has applied a command. It must not keep the slice.
	Committed(last Step, events []Event)
}

// Step is a command's entry, and the revision that the store had after it.
type Step struct {
	Index    consensus.Index
	Revision int64
}

// Event is a change of a lease or, if Auth is not nil, of the users and roles.
type Event struct {
	Step
	Lease lease.Change
	Auth  *auth.Difference
}

// notes is what the open batch has for the journal.
type notes struct {
	// last is zero until it has applied a command.
	last   Step
	events []Event
	auth   *auth.View
}

func (m *Machine) noteLoad() {
	m.notes = notes{auth: m.pending.Auth.View()}
	if m.cfg.Journal != nil {
		m.cfg.Journal.Loaded(Step{m.Position().Index, m.cfg.Parts.Keys.Revision()})
	}
}

func (m *Machine) noteCommand(s step) {
	n := &m.notes
	n.last = Step{s.index, s.keys.Revision()}
	for _, change := range m.pending.Leases.TakeChanges() {
		n.events = append(n.events, Event{Step: n.last, Lease: change})
	}
	if view := m.pending.Auth.View(); view != n.auth {
		if d := view.DifferenceFrom(n.auth); d != nil {
			n.events = append(n.events, Event{Step: n.last, Auth: d})
		}
		n.auth = view
	}
}

func (m *Machine) noteCommit() {
	if m.notes.last != (Step{}) && m.cfg.Journal != nil {
		m.cfg.Journal.Committed(m.notes.last, m.notes.events)
	}
	m.notes = notes{auth: m.notes.auth}
}

// ViewWith returns a view, and calls read while the published state and the journal are
// at exactly that view. Commits wait meanwhile.
func (m *Machine) ViewWith(read func()) (backend.View, error) {
	m.publishing.Lock()
	defer m.publishing.Unlock()
	read()
	return m.view()
}
