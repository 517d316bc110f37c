package move

import (
	"fmt"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// The refusals of clients' commands during a move.
var (
	ErrNotOwner  = status.Error(codes.Unavailable, "rung: the cluster that this one follows decides; see `rungctl status`")
	ErrUntrailed = status.Error(codes.FailedPrecondition, "rung: cannot compact revisions that the trailing source still lacks; see `rungctl status`")
	ErrDowngrade = status.Error(codes.FailedPrecondition, "rung: cannot downgrade during a move; end it with `rungctl move finalize` or `rungctl move promote`")

	errAuthChange = status.Error(codes.FailedPrecondition,
		"rung: users and roles cannot be changed here until the move is finalized; while this cluster follows, change them on the source")
)

var stateKey = []byte("m")

// Store holds the current [State]. Load, Apply and Forget run one at a time; the
// rest is safe to call from anywhere, and takes no lock.
type Store struct{ current atomic.Pointer[published] }

type published struct {
	State
	superseded chan struct{}
}

// NewStore returns a store in the phase None.
func NewStore() *Store {
	s := new(Store)
	s.current.Store(&published{superseded: make(chan struct{})})
	return s
}

// Current returns the present state.
func (s *Store) Current() State { return s.current.Load().State }

// Watch returns the present state, and a channel that is closed when there is a
// later one. A state is published while its batch is still open.
func (s *Store) Watch() (State, <-chan struct{}) {
	p := s.current.Load()
	return p.State, p.superseded
}

func (s *Store) publish(state State) {
	close(s.current.Swap(&published{state, make(chan struct{})}).superseded)
}

// Load replaces the state with the stored one.
func (s *Store) Load(r backend.Reader) error {
	state, err := Read(r)
	if err == nil {
		s.publish(state)
	}
	return err
}

// Forget removes a finalized move. The state machine calls it in the entry of a
// downgrade, so that members agree before and after their migrations.
func (s *Store) Forget(b backend.Batch) error {
	if s.current.Load().Phase == None {
		return nil
	}
	s.publish(State{})
	return b.Delete(tables.Move, stateKey)
}

// Detach gives up the trail of a stopped member that is to be a cluster of its own.
func (s *Store) Detach(b backend.Batch, reason string) error {
	next, err := s.Current().Detach(s.Current().Stamp, reason)
	if err != nil {
		return err
	}
	return s.save(b, next)
}

// Admit refuses a command, other than a move's own, that the phase does not
// allow in a store at the given revision.
func (s *Store) Admit(c *recordpb.Command, revision int64) error {
	state := s.current.Load()
	if !state.Phase.Active() {
		return nil
	}
	compaction := c.GetCompact().GetRevision()
	switch users := c.GetAuth(); {
	case c.GetCluster().GetDowngrade() != "":
		return ErrDowngrade
	case users != nil && users.GetExtendTokens() == nil && users.GetOfferSecret() == nil:
		return errAuthChange
	case !state.Phase.Owns() && command.TouchesKeys(c):
		return ErrNotOwner
	case state.Phase == Trailing && state.Trailed < compaction && compaction <= revision:
		return ErrUntrailed
	}
	return nil
}

// Read returns the stored state.
func Read(r backend.Reader) (State, error) {
	value, _, err := r.Get(tables.Move, stateKey)
	if err != nil {
		return State{}, err
	}
	var row recordpb.MoveRow
	err = proto.Unmarshal(value, &row)
	m := row.GetState()
	if err != nil || Phase(m.GetPhase()) > Finalized {
		return State{}, fmt.Errorf("the state of the move is damaged (%d bytes); replace this member", len(value))
	}
	s := State{
		Phase: Phase(m.GetPhase()), Stamp: Stamp{Attempt(m.GetAttempt()), Attempt(m.GetBegan())}, Source: sourceOf(m.GetSource()),
		Whole: m.GetWhole(), Pieces: m.GetPieces(), Snapshot: m.GetSnapshot(), Final: m.GetFinal(),
		Verified: m.GetVerified(), Trailed: m.GetTrailed(),
		PauseMicros: m.GetPauseMicros(), Reason: m.GetReason(),
	}
	for _, id := range m.GetPromised() {
		s.Promised = append(s.Promised, consensus.ID(id))
	}
	return s, nil
}

func sourceOf(m *recordpb.MoveSource) Source {
	return Source{ClusterID: m.GetClusterId(), Index: m.GetIndex()}
}

// save stores and publishes a state.
func (s *Store) save(b backend.Batch, state State) error {
	m := &recordpb.Move{
		Phase: uint32(state.Phase), Attempt: uint32(state.Attempt), Began: uint32(state.Began),
		Source: &recordpb.MoveSource{ClusterId: state.Source.ClusterID, Index: state.Source.Index},
		Whole:  state.Whole, Pieces: state.Pieces, Snapshot: state.Snapshot, Final: state.Final,
		Verified: state.Verified, Trailed: state.Trailed,
		PauseMicros: state.PauseMicros, Reason: state.Reason,
	}
	for _, id := range state.Promised {
		m.Promised = append(m.Promised, uint64(id))
	}
	if err := putRow(b, stateKey, &recordpb.MoveRow{Row: &recordpb.MoveRow_State{State: m}}); err != nil {
		return err
	}
	s.publish(state)
	return nil
}

func putRow(b backend.Batch, key []byte, row *recordpb.MoveRow) error {
	value, err := proto.Marshal(row)
	if err != nil {
		return fmt.Errorf("encode a row of the move: %w", err)
	}
	return b.Put(tables.Move, key, value)
}

// Command stamps a step and wraps it for the log.
func (at Stamp) Command(c *recordpb.MoveCommand) *recordpb.Command {
	c.Attempt, c.Began = uint32(at.Attempt), uint32(at.Began)
	return &recordpb.Command{Op: &recordpb.Command_Move{Move: c}}
}
