package mvcc

import (
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"google.golang.org/protobuf/proto"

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
	return Scan(ctx, src, WithValues, func(c Change) error {
		c.KV = proto.CloneOf(c.KV)
		return visit(c)
	})
}

// Values says how much of its values a [Scan] reads.
type Values bool

const (
	// WithValues decompresses each value.
	WithValues Values = true
	// WithValueSizes gives each value its length, and any content.
	WithValueSizes Values = false
)

// Scan is [Export] without a copy: each change is valid only during its visit.
func Scan(ctx context.Context, src backend.Reader, values Values, visit func(Change) error) error {
	s, err := readState(src)
	if err != nil {
		return err
	}
	return scanRetained(ctx, src, s, s.Revision, asChanges(values, visit))
}

// ScanFrom is [Scan] for the changes of the revisions from one through another, without the
// first revision's changes before sub. It takes no notice of a compaction whose rows have yet
// to be removed: see [ReadRemoved].
func ScanFrom(ctx context.Context, src backend.Reader, from, sub, through int64, visit func(Change) error) error {
	visitRow := asChanges(WithValues, visit)
	return scanHistory(ctx, src, link{from, uint32(sub)}, through, func(r *row) (bool, error) { return true, visitRow(r) })
}

// ReadRemoved returns the revision after which compaction has removed no row from src.
func ReadRemoved(src backend.Reader) (int64, error) {
	s, err := readState(src)
	return s.resumeAt, err
}

func asChanges(values Values, visit func(Change) error) func(*row) error {
	var kv mvccpb.KeyValue
	var plain []byte
	return func(r *row) (err error) {
		it := item{meta: r.meta, key: r.key, value: r.payload}
		if r.flags&flagCompressed != 0 {
			if values == WithValues || r.size > cap(plain) {
				if plain, err = r.appendValue(plain[:0]); err != nil {
					return err
				}
			}
			it.value = plain[:r.size]
		}
		c := Change{Revision: r.at.revision, Sub: int64(r.at.sub), Deleted: !r.live(), KV: it.fill(&kv)}
		if c.Deleted {
			kv.ModRevision = 0
		}
		return visit(c)
	}
}

// scanRetained visits the rows through a revision that compaction keeps: all
// from the compaction revision on, and the older ones that were current then.
func scanRetained(ctx context.Context, src backend.Reader, s state, through int64, visit func(*row) error) (err error) {
	kept := survivors{past: history{src: src}, revision: s.CompactRevision, known: map[string]link{}}
	defer kept.past.close(&err)
	return scanHistory(ctx, src, link{}, through, func(r *row) (bool, error) {
		if s.completed < s.CompactRevision && r.at.revision < s.CompactRevision {
			if survives, err := kept.includes(r); err != nil || !survives {
				return true, err
			}
		}
		return true, visit(r)
	})
}

// survivors tells which old rows outlive a compaction that is not physically complete.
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
	at, err := s.past.linkAt(h, s.revision)
	if at != r.at && !isLong(r.key) {
		if len(s.known) == maxKnownSurvivors {
			clear(s.known)
		}
		s.known[string(r.key)] = at
	}
	return at == r.at, err
}
