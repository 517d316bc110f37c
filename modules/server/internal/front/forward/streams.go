package forward

import (
	"context"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover/gate"
)

const (
	streamCheck = 100 * time.Millisecond
	// blockedElections is how many election timeouts streams wait for a gate that is shut.
	blockedElections = 3
)

// ender ends a set of streams. The zero value is ready to use.
type ender struct {
	mu   sync.Mutex
	open map[*context.CancelCauseFunc]struct{}
}

func (e *ender) add(end context.CancelCauseFunc) (remove func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.open == nil {
		e.open = map[*context.CancelCauseFunc]struct{}{}
	}
	e.open[&end] = struct{}{}
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.open, &end)
	}
}

func (e *ender) endAll(cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for end := range e.open {
		(*end)(cause)
	}
}

// Run ends the streams that would otherwise fall silent, until ctx or the move ends.
func (f *Front) Run(ctx context.Context) {
	check := time.NewTicker(streamCheck)
	defer check.Stop()
	before := f.local.State()
	for served := time.Now(); before.Phase.Active(); {
		s, changed := f.local.Watch()
		switch stopped, blocked := gate.Stopped(s), f.gate.Blocked(); {
		case s.Phase.Active() && s.Discarded != before.Discarded:
			f.streams.endAll(errOtherHistory)
		case stopped != nil:
			f.streams.endAll(stopped)
		case blocked == nil:
			served = time.Now()
		case time.Since(served) > blockedElections*f.local.Election && !f.gate.StandsDown():
			f.streams.endAll(blocked)
		}
		if before = s; f.gate.CutOff() {
			f.led.endAll(rpctypes.ErrGRPCNoLeader)
		}
		select {
		case <-changed:
		case <-check.C:
		case <-ctx.Done():
			return
		}
	}
}
