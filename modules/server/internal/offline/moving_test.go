package offline

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	moves "github.com/rungkv/rung/modules/server/internal/state/move"
)

func TestMigrateKeepsWhatAMoveNeeds(t *testing.T) {
	keyed := &recordpb.MoveSafeguards{Key: "key"}
	for _, c := range []struct {
		phase      moves.Phase
		safeguards *recordpb.MoveSafeguards
		oldest     string
	}{
		{moves.Following, nil, "3.7.100"},
		{moves.Following, &recordpb.MoveSafeguards{Discarded: 5}, "3.7.100"},
		{moves.Following, &recordpb.MoveSafeguards{PasswordsUnchecked: true}, "3.7.200"},
		{moves.Following, keyed, "3.7.200"},
		{moves.Trailing, nil, "3.7.100"},
		{moves.Trailing, keyed, "3.7.200"},
		{moves.AwaitingRestore, nil, "3.7.200"},
		{moves.Abandoned, nil, "3.7.200"},
		{moves.Finalized, keyed, "3.7.0"},
	} {
		row, err := proto.Marshal(&recordpb.MoveRow{Row: &recordpb.MoveRow_State{State: &recordpb.Move{Phase: uint32(c.phase), Safeguards: c.safeguards}}})
		if err != nil {
			t.Fatal(err)
		}
		rows, err := backendtest.New().Batch()
		if err == nil {
			err = rows.Put(tables.Move, []byte("m"), row)
		}
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"3.7.0", "3.7.100", "3.7.200"} {
			target := version.MustParse(name)
			if err := checkNotMoving(rows, target); (err != nil) != target.Less(version.MustParse(c.oldest)) {
				t.Errorf("%s with %v, to %s: got %v", c.phase, c.safeguards, target, err)
			}
		}
		rows.Discard()
	}
}
