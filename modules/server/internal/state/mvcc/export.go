package mvcc

import (
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/rungkv/rung/modules/core/backend"
)

// Change is one row of history in a backup.
type Change struct {
	// Revision and Sub order the changes.
	Revision, Sub int64
	Deleted       bool
	// KV is the key as the change left it. A deletion has only Key.
	KV *mvccpb.KeyValue
}

// Export passes visit every change that the store in src retains, in order,
// as if physical compaction were complete. The visitor owns each change.
// [ReadSummary] gives the revisions that belong with them.
func Export(ctx context.Context, src backend.Reader, visit func(Change) error) error {
	s, err := readState(src)
	if err != nil {
		return err
	}
	return scanRetained(ctx, src, s, s.Revision, func(r *row) error {
		it, err := r.item()
		if err != nil {
			return err
		}
		c := Change{Revision: r.at.revision, Sub: int64(r.at.sub), Deleted: !r.live(), KV: it.keyValue()}
		if c.Deleted {
			c.KV.ModRevision = 0
		}
		return visit(c)
	})
}

// scanRetained visits the rows through a revision that compaction keeps: all
// from the compaction revision on, and the older ones that were current then.
func scanRetained(ctx context.Context, src backend.Reader, s state, through int64, visit func(*row) error) (err error) {
	kept := survivors{past: history{src: src}, revision: s.CompactRevision, known: map[string]link{}}
	defer kept.past.close(&err)
	return scanHistory(ctx, src, link{}, through, func(r *row) (bool, error) {
		if s.swept < s.CompactRevision && r.at.revision < s.CompactRevision {
			if survives, err := kept.includes(r); err != nil || !survives {
				return true, err
			}
		}
		return true, visit(r)
	})
}

// survivors tells which old rows outlive a compaction that is not yet swept.
type survivors struct {
	past     history
	revision int64
	// known spares a key with many rows from being looked up for each.
	known map[string]link
}

const maxKnownSurvivors = 4096

func (s *survivors) includes(r *row) (bool, error) {
	if !r.live() {
		return false, nil
	}
	if at, found := s.known[string(r.key)]; found {
		return at == r.at, nil
	}
	h, err := readHead(s.past.src, r.key)
	if err != nil {
		return false, err
	}
	at, err := s.past.linkAt(h.meta, s.revision)
	if at != r.at && !isLong(r.key) {
		if len(s.known) == maxKnownSurvivors {
			clear(s.known)
		}
		s.known[string(r.key)] = at
	}
	return at == r.at, err
}
