package backup

import (
	"errors"
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func applyMove(m *statetest.Member, c *recordpb.MoveCommand) { m.Apply(m.Move.Current().Command(c)) }

// beginSeeding replaces the copy with one key, written at revision 2.
func beginSeeding(m *statetest.Member, key string) {
	change := &recordpb.MoveChange{Revision: 2, Key: []byte(key), Version: 1, CreateRevision: 2}
	applyMove(m, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Seed{}})
	applyMove(m, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Piece{Piece: &recordpb.MovePiece{Changes: []*recordpb.MoveChange{change}}}})
}

func TestAHalfSeededCopyIsNotSaved(t *testing.T) {
	m := statetest.Found(t, release.Stamped().Version())
	beginSeeding(m, "key")
	m.Read(func(view backend.View) {
		if _, err := Measure(t.Context(), view); !errors.Is(err, errPartialCopy) {
			t.Error("a part of a copy was saved as a whole backup")
		}
	})
}
