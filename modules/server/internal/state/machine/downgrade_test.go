package machine

import (
	"testing"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

func TestADowngradeDropsWhatItsTargetLacksOfAMove(t *testing.T) {
	moves, _ := release.All().Since(release.Moves)
	for _, target := range release.All().Releases() {
		if !moves.Less(target.Version) {
			t.Run(target.Version.String(), func(t *testing.T) { downgradeAfterAMove(t, target.Version) })
		}
	}
}

func downgradeAfterAMove(t *testing.T, target version.Version) {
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

	cluster(membership.Downgrade(target))
	var want move.State
	if release.All().Enabled(target, release.Moves) {
		want.Phase, want.Final = move.Finalized, 5
	}
	if s := r.parts.Move.Current(); s.Phase != want.Phase || s.Final != want.Final || s.Safeguards != (move.Safeguards{}) {
		t.Fatalf("after the downgrade the state is %+v", s)
	}
}
