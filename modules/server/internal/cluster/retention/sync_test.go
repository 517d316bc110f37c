package retention

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

// writing applies one entry a second for a time.
type writing struct {
	State
	began  time.Time
	length time.Duration
	syncs  chan time.Duration
}

func (w writing) Position() consensus.Position {
	return consensus.Position{Index: consensus.Index(min(time.Since(w.began), w.length) / time.Second)}
}

func (w writing) Sync() (consensus.Position, error) {
	w.syncs <- time.Since(w.began)
	return w.Position(), nil
}

func TestTheStateIsSyncedUnderWritesAndOnceAfterThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := writing{began: time.Now(), length: 70 * time.Second, syncs: make(chan time.Duration, 1000)}
		go SyncState(t.Context(), w)
		time.Sleep(10 * time.Minute)
		var got []time.Duration
		for len(w.syncs) > 0 {
			got = append(got, <-w.syncs)
		}
		if want := []time.Duration{30 * time.Second, 60 * time.Second, 73 * time.Second}; !slices.Equal(got, want) {
			t.Errorf("it synced after %v, want %v", got, want)
		}
	})
}
