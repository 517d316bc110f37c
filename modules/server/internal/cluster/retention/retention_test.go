package retention

import (
	"context"
	"log/slog"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
)

// member has applied 10,000 entries of one size.
type member struct {
	State
	entryBytes         int64
	durable, inTransit consensus.Index
}

const applied = 10000

func (m member) Bounds() consensus.Bounds { return consensus.Bounds{Base: 1, Last: applied} }
func (m member) Size() int64              { return applied * m.entryBytes }

func (m member) CutPoint(keep int64) consensus.Index {
	return consensus.Index(max(1, applied-keep/m.entryBytes))
}

func (m member) Sync() (consensus.Position, error)          { return consensus.Position{Index: m.durable}, nil }
func (m member) SnapshotInTransit() (consensus.Index, bool) { return m.inTransit, m.inTransit != 0 }

func TestWhereTheLogIsCut(t *testing.T) {
	for name, tc := range map[string]struct {
		member
		keep uint64
		want consensus.Index
	}{
		"behind the entries to keep":       {member{entryBytes: 100, durable: applied}, 1000, 9000},
		"not at all if all are to be kept": {member{entryBytes: 100, durable: applied}, 20000, 0},
		"sooner if they are large":         {member{entryBytes: 1 << 20, durable: applied}, 1000, applied - 64},
		"never past what is durable":       {member{entryBytes: 100, durable: 500}, 1000, 500},
		"not past a snapshot in transit":   {member{entryBytes: 100, durable: applied, inTransit: 70}, 1000, 70},
		"unless that would fill the disk":  {member{entryBytes: 1 << 20, durable: applied, inTransit: 70}, 1000, applied - 4096},
	} {
		var cut consensus.Index
		p := Policy{
			Log: tc.member, State: tc.member, Keep: tc.keep, Logger: slog.New(slog.DiscardHandler),
			Compact: func(_ context.Context, through consensus.Index) error { cut = through; return nil },
		}
		if err := p.CutThrough(t.Context(), p.cutPoint(applied)); err != nil || cut != tc.want {
			t.Errorf("%s: cut through %d, want %d (%v)", name, cut, tc.want, err)
		}
	}
}
