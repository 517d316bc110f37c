package machine

import (
	"testing"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

func TestADowngradeDropsTheSafeguardsOfAMove(t *testing.T) {
	r, sequence := newFixture(t), uint64(0)
	apply := func(c *recordpb.Command) {
		t.Helper()
		sequence++
		if err := r.apply(sequence, c); err != nil {
			t.Fatalf("%v: %v", c, err)
		}
	}
	cluster := func(c *recordpb.ClusterCommand) { apply(&recordpb.Command{Op: &recordpb.Command_Cluster{Cluster: c}}) }
	closes, _ := release.All().Since(release.ClosedSource)
	moves, _ := release.All().Since(release.Moves)

	cluster(membership.Initialize(closes))
	for _, m := range r.parts.Members.Current().Members {
		cluster(membership.Join(m.ID, release.Stamped().Range()))
	}
	for _, c := range []*recordpb.MoveCommand{
		{Op: &recordpb.MoveCommand_Seed{}},
		{Op: &recordpb.MoveCommand_Piece{Piece: new(recordpb.MovePiece)}},
		{Op: &recordpb.MoveCommand_Seeded{Seeded: &recordpb.MoveSeeded{Pieces: 1, Revision: 5}}},
		{Op: &recordpb.MoveCommand_Promote{Promote: 100}, Key: "key"},
	} {
		apply(r.parts.Move.Current().Command(c))
	}
	if s := r.parts.Move.Current(); !s.OwesClosing() {
		t.Fatalf("after the promotion the state is %+v", s)
	}

	cluster(membership.Downgrade(moves))
	if s := r.parts.Move.Current(); s.Phase != move.Finalized || s.Final != 5 || s.Safeguards != (move.Safeguards{}) {
		t.Fatalf("after the downgrade the state is %+v", s)
	}
}
