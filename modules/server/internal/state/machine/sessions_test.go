package machine

import (
	"math/rand/v2"
	"testing"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

func TestSessionsTakeEachSequenceOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var s sessions
	var floor uint64
	taken := map[uint64]bool{}
	for step := range uint64(20000) {
		// Proposals arrive out of order, so their floors do not always rise.
		offered := step/8 - min(step/8, random.Uint64N(10))
		floor = max(floor, offered)
		session := s.open(&recordpb.Proposal{Member: 5, Boot: 1, Floor: offered})
		sequence := offered + random.Uint64N(30)
		want := sequence >= floor && !taken[sequence]
		if got := claim(session, sequence); got != want {
			t.Fatalf("step %d: claim(%d) = %t with floor %d and runs %v", step, sequence, got, floor, session.Runs)
		}
		taken[sequence] = true
		if len(session.Runs) > 32 {
			t.Fatalf("step %d: runs grow without bound: %v", step, session.Runs)
		}
	}
}

func TestARestartEndsTheEarlierSession(t *testing.T) {
	var s sessions
	for _, member := range []uint64{9, 3} {
		for boot := range uint64(2) {
			if !claim(s.open(&recordpb.Proposal{Member: member, Boot: boot, Floor: 1}), 1) {
				t.Fatalf("member %d, boot %d: the first command was refused", member, boot)
			}
		}
	}
	if s.open(&recordpb.Proposal{Member: 9, Boot: 0}) != nil {
		t.Fatal("a proposal from before the restart was accepted")
	}
}
