package mvcc

import (
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// NeverCompacted is the compaction revision of a store that has all its history.
const NeverCompacted = -1

// Summary is the store's state in a few numbers.
type Summary struct {
	// Revision is that of the last change, or the end of a later [Gap]. An empty store is at 1.
	Revision int64
	// CompactRevision is the oldest readable revision, or [NeverCompacted].
	CompactRevision int64
	// Keys counts the keys that exist.
	Keys int64
	// LogicalBytes measures the stored history, uncompressed, for the quota.
	// It falls as physical compaction proceeds.
	LogicalBytes int64
}

// state is the one row of the Store table.
type state struct {
	Summary
	// completed is the newest compaction that is physically complete. The schema
	// names it "swept".
	completed int64
	// resumeAt is the revision at which physical compaction resumes.
	resumeAt int64
	// gaps may list some that a compaction has passed, until the next jump.
	gaps *gapList
	// formerCompaction is the one before CompactRevision. It is not stored, and so is
	// zero until a compaction has been ordered on the loaded backend.
	formerCompaction int64
}

var (
	stateKey   = []byte("state")
	emptyState = state{Summary: Summary{Revision: 1, CompactRevision: NeverCompacted}, completed: NeverCompacted}
)

// ReadSummary reads the summary of the store that r holds.
func ReadSummary(r backend.Reader) (Summary, error) {
	s, err := readState(r)
	return s.Summary, err
}

func readState(r backend.Reader) (state, error) {
	value, found, err := r.Get(tables.Store, stateKey)
	if err != nil || !found {
		return emptyState, err
	}
	return parseState(value)
}

func parseState(value []byte) (state, error) {
	f := fields{rest: value}
	s := state{
		Summary:   Summary{Revision: f.int(), CompactRevision: f.int() - 1, Keys: f.int(), LogicalBytes: f.int()},
		completed: f.int() - 1, resumeAt: f.int(), gaps: f.gaps(),
	}
	if f.bad {
		return emptyState, corruptf("the store's state row %x is malformed", value)
	}
	return s, nil
}

func (s *state) append(b []byte) []byte {
	for _, n := range [...]int64{s.Revision, s.CompactRevision + 1, s.Keys, s.LogicalBytes, s.completed + 1, s.resumeAt} {
		b = appendInt(b, n)
	}
	return s.gaps.append(b)
}

// readable checks that the store can be read at revision.
func (s *state) readable(revision int64) error {
	switch {
	case revision < s.CompactRevision, s.gaps.around(revision) != nil:
		return rpctypes.ErrGRPCCompacted
	case revision > s.Revision:
		return rpctypes.ErrGRPCFutureRev
	}
	return nil
}

// resolve returns the revision that a request means: its own, or the current
// one if it names none.
func (s *state) resolve(requested int64) (int64, error) {
	if requested <= 0 {
		return s.Revision, nil
	}
	return requested, s.readable(requested)
}
