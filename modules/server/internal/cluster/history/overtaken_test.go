package history_test

import (
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/history/historytest"
)

// commit has members apply so many entries of a term.
func commit(term consensus.Term, entries int, members ...*historytest.Member) {
	for _, m := range members {
		m.Term = term
		for range entries {
			m.Applied++
			m.Terms[m.Applied] = term
		}
	}
}

func TestCopiesThatMadeAQuorumStopHoweverFarTheyHaveCome(t *testing.T) {
	for name, tc := range map[string]struct {
		heard         bool
		term          consensus.Term
		lost, written int
	}{
		"they wrote more":                          {true, 2, 3, 9},
		"the original went on to a later term":     {true, 7, 9, 3},
		"nobody had heard, and they wrote more":    {false, 2, 3, 9},
		"nobody had heard, and they wrote less":    {false, 2, 9, 3},
		"nobody had heard, and they wrote as much": {false, 2, 3, 3},
	} {
		t.Run(name, func(t *testing.T) {
			a, b, c := cluster(t)
			commit(2, 5, a, b, c)
			copyA, copyB := a.Copy(t), b.Copy(t)
			commit(tc.term, tc.lost, a, b, c)
			if tc.heard {
				ask(t, c, a)
				ask(t, c, b)
			}
			meet(t, copyA, copyB)
			commit(3, tc.written, copyA, copyB)
			ask(t, copyA, copyB)
			restart(t, c, copyB)
			for _, copied := range []*historytest.Member{copyA, copyB} {
				expectStopped(t, copied, c)
				if !strings.Contains(copied.Stopped.Error(), "member 3 has the later data") {
					t.Error(copied.Stopped)
				}
			}
		})
	}
}

func TestAWitnessOfALostStartDoesNotStopForTheCopiesEarlierTerm(t *testing.T) {
	a, b, c := cluster(t)
	copyA, copyB := a.Copy(t), b.Copy(t)
	restart(t, a)
	meet(t, a, c)
	commit(7, 9, a, c)
	meet(t, copyA, copyB)
	commit(3, 3, copyA, copyB)
	expectStopped(t, copyA, c)
}

func TestEvidenceAgainstACopyOutlastsWordOfItsNextRun(t *testing.T) {
	a, b, c := cluster(t)
	copied := a.Copy(t)
	commit(0, 3, a)
	ask(t, c, a)
	meet(t, copied, b)
	commit(0, 9, copied)
	ask(t, b, copied)
	ask(t, c, b)
	expectStopped(t, copied, c)
}

func TestAMemberThatLagsThroughTermsAndRunsIsNoWitness(t *testing.T) {
	a, b, c := cluster(t)
	commit(2, 5, a, b, c)
	ask(t, c, a)
	for term := range consensus.Term(3) {
		restart(t, a, b)
		meet(t, a, b)
		commit(3+term, 2, a, b)
		ask(t, b, a)
	}
	restart(t, c)
	meet(t, a, c)
	meet(t, b, c)
}
