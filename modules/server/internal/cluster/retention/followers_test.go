package retention

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

// peer is the one other member.
type peer struct {
	applied consensus.Index
	err     error
}

func (peer) Others() []consensus.ID { return []consensus.ID{2} }

func (p peer) Applied(context.Context, consensus.ID) (consensus.Index, error) {
	return p.applied, p.err
}

// idleMember has a long log, and applies nothing more.
type idleMember struct {
	member
	base *atomic.Uint64
}

func (m idleMember) Bounds() consensus.Bounds {
	return consensus.Bounds{Base: consensus.Index(m.base.Load()), Last: applied}
}

func (idleMember) Position() consensus.Position { return consensus.Position{Index: applied} }

func (idleMember) WaitApplied(ctx context.Context, _ consensus.Index) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestTheLogIsKeptForAMemberThatLags(t *testing.T) {
	const base, unheld = 7000, applied - 64
	for name, tc := range map[string]struct {
		peer
		base, want uint64
	}{
		"it lags":                     {peer{applied: 8000}, base, 8000},
		"it is slow to answer":        {peer{err: context.DeadlineExceeded}, base, base},
		"it is down":                  {peer{err: consensus.ErrUnreachable}, base, unheld},
		"it needs a snapshot anyway":  {peer{applied: base - 1}, base, unheld},
		"the log would fill the disk": {peer{applied: 10}, 1, applied - 4096},
		"it keeps up":                 {peer{applied: applied}, base, unheld},
	} {
		synctest.Test(t, func(t *testing.T) {
			m := idleMember{member{entryBytes: 1 << 20, durable: applied}, new(atomic.Uint64)}
			m.base.Store(tc.base)
			go Policy{
				Log: m, State: m, Peers: tc.peer, Every: 1000, Keep: 1000, Logger: slog.New(slog.DiscardHandler),
				Compact: func(_ context.Context, through consensus.Index) error { m.base.Store(uint64(through)); return nil },
			}.Run(t.Context())
			time.Sleep(sizeCheckInterval * 3 / 2)
			if got := m.base.Load(); got != tc.want {
				t.Errorf("%s: cut through %d, want %d", name, got, tc.want)
			}
			time.Sleep(maxStill + time.Second)
			if got := m.base.Load(); got != unheld {
				t.Errorf("%s: a member that stands still holds the log at %d", name, got)
			}
		})
	}
}
