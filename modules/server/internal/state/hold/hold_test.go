package hold

import (
	"errors"
	"testing"
)

// at holds at a revision, or not at all if that is negative.
type at int64

func (a at) Holds() (int64, bool) { return int64(a), a >= 0 }

func TestCompactionStopsAtTheLowestHold(t *testing.T) {
	first, second := errors.New("first"), errors.New("second")
	var s Set
	s.Add(at(-1), at(-1), errors.New("idle"))
	s.Add(at(6), at(8), first)
	s.Add(at(4), at(5), second)

	for revision, want := range map[int64]int64{3: 3, 4: 4, 9: 4} {
		if got := s.Limit(revision); got != want {
			t.Errorf("the limit for %d is %d, want %d", revision, got, want)
		}
	}
	for compaction, want := range map[int64]error{5: nil, 6: second, 9: first, 10: first, 11: nil} {
		if got := s.Admit(compaction, 10); !errors.Is(got, want) {
			t.Errorf("a compaction at %d: got %v, want %v", compaction, got, want)
		}
	}
}
