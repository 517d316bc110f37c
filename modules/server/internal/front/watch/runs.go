package watch

import (
	"slices"

	"google.golang.org/grpc/mem"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	// maxRunBytes is the size of a run, unless it is one event or fragments are smaller.
	maxRunBytes = 32 << 10
	// runOverhead is the memory of a run beside its bytes.
	runOverhead = 128
)

// runs copies changes from history into few encodings. A run that starts within a
// revision ends with it, so that a response can end there too.
type runs struct {
	store    *mvcc.Store
	runBytes int

	ended []encoded
	// last is the run that is not ended yet, and open holds its bytes.
	last encoded
	open []byte
	// continues says that the run before last has a part of its first revision.
	continues bool
}

func newRuns(cfg Config) *runs {
	return &runs{store: cfg.Store, runBytes: min(maxRunBytes, cfg.FragmentBytes/8)}
}

func (r *runs) add(change mvcc.Event, withPrevious bool) error {
	m, err := newMessage(r.store, change, withPrevious)
	if err != nil {
		return err
	}
	revision, size := change.Revision(), m.size()
	if same := revision == r.last.last; len(r.open) == 0 || len(r.open)+size > r.runBytes || r.continues && !same {
		r.end()
		r.last, r.continues = encoded{first: revision}, same
	}
	r.open, r.last.last = m.append(slices.Grow(r.open, size)), revision
	r.last.events++
	return nil
}

func (r *runs) end() {
	if len(r.open) == 0 {
		return
	}
	piece := r.open
	if r.open = nil; len(piece) <= r.runBytes {
		piece, r.open = slices.Clone(piece), piece[:0]
	}
	r.last.pieces, r.last.size = []mem.SliceBuffer{piece}, len(piece)
	r.ended = append(r.ended, r.last)
}

// take returns the runs so far with their memory, and starts afresh.
func (r *runs) take() (taken []encoded, bytes int) {
	r.end()
	taken, r.ended, r.last = r.ended, nil, encoded{}
	for _, run := range taken {
		bytes += cap(run.pieces[0]) + runOverhead
	}
	return taken, bytes
}
