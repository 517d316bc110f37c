package move

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

var stateKey = []byte("m")

// Read returns the stored state.
func Read(r backend.Reader) (State, error) {
	value, _, err := r.Get(tables.Move, stateKey)
	if err != nil {
		return State{}, err
	}
	var row recordpb.MoveRow
	err = proto.Unmarshal(value, &row)
	m := row.GetState()
	if err != nil || Phase(m.GetPhase()) > Abandoned {
		return State{}, fmt.Errorf("the state of the move is damaged (%d bytes); replace this member", len(value))
	}
	s := State{
		Phase: Phase(m.GetPhase()), Stamp: Stamp{Attempt(m.GetAttempt()), Attempt(m.GetBegan())}, Source: sourceOf(m.GetSource()),
		Whole: m.GetWhole(), Pieces: m.GetPieces(), Snapshot: m.GetSnapshot(), Final: m.GetFinal(),
		Verified: m.GetVerified(), Trailed: m.GetTrailed(),
		PauseMicros: m.GetPauseMicros(), Reason: m.GetReason(),
	}
	if g := m.GetSafeguards(); g != nil {
		s.Safeguards = Safeguards{Key: Key(g.Key), Closed: g.Closed, Discarded: g.Discarded, PasswordsUnchecked: g.PasswordsUnchecked}
	}
	for _, id := range m.GetPromised() {
		s.Promised = append(s.Promised, consensus.ID(id))
	}
	return s, nil
}

func sourceOf(m *recordpb.MoveSource) Source {
	return Source{ClusterID: m.GetClusterId(), Index: m.GetIndex()}
}

func write(b backend.Batch, state State) error {
	m := &recordpb.Move{
		Phase: uint32(state.Phase), Attempt: uint32(state.Attempt), Began: uint32(state.Began),
		Source: &recordpb.MoveSource{ClusterId: state.Source.ClusterID, Index: state.Source.Index},
		Whole:  state.Whole, Pieces: state.Pieces, Snapshot: state.Snapshot, Final: state.Final,
		Verified: state.Verified, Trailed: state.Trailed,
		PauseMicros: state.PauseMicros, Reason: state.Reason,
	}
	if g := state.Safeguards; g != (Safeguards{}) {
		m.Safeguards = &recordpb.MoveSafeguards{Key: string(g.Key), Closed: g.Closed, Discarded: g.Discarded, PasswordsUnchecked: g.PasswordsUnchecked}
	}
	for _, id := range state.Promised {
		m.Promised = append(m.Promised, uint64(id))
	}
	return putRow(b, stateKey, &recordpb.MoveRow{Row: &recordpb.MoveRow_State{State: m}})
}

// DropSafeguards rewrites a stored row for a release that does not know them.
func DropSafeguards(value []byte) (rewritten []byte, changed bool, err error) {
	var row recordpb.MoveRow
	if err := proto.Unmarshal(value, &row); err != nil || row.GetState().GetSafeguards() == nil {
		return value, false, err
	}
	row.GetState().Safeguards = nil
	rewritten, err = proto.Marshal(&row)
	return rewritten, true, err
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
