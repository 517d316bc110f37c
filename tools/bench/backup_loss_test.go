package main

import (
	"testing"
	"time"
)

func TestLossIsTheAgeOfTheFirstAnswerThatTheStoreLacks(t *testing.T) {
	start := time.Now()
	at := func(ms int64) time.Time { return start.Add(time.Duration(ms) * time.Millisecond) }
	// Revision 4 was acknowledged before 3.
	l := ledger{{{revision: 2, at: at(100)}, {revision: 4, at: at(200)}}, {{revision: 3, at: at(300)}, {revision: 5, at: at(1200)}}}
	for stored, want := range map[int64]int64{1: 900, 2: 800, 3: 800, 4: 0, 5: 0} {
		if got := l.oldestAfter(stored, at(1000)); got.Milliseconds() != want {
			t.Errorf("with revision %d stored: %v, want %d ms", stored, got, want)
		}
	}
}
