package watch

import (
	"sync"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	updateQueueBytes = 32 << 20
	// updateBytes is the cost of an update beside its events.
	updateBytes = 64
)

// updateQueue carries the store's updates to the dispatcher without blocking the writer.
type updateQueue struct {
	filled wake.Signal

	mu      sync.Mutex
	updates []mvcc.Update
	bytes   int
}

// post adds u. A queue that is full forgets its events, as if the store had
// been reloaded, and watchers read them from history.
func (q *updateQueue) post(u mvcc.Update) {
	size := updateBytes
	for _, e := range u.Events {
		size += e.Size()
	}
	q.mu.Lock()
	if q.bytes > updateQueueBytes {
		q.updates, q.bytes = []mvcc.Update{{Revision: u.Revision, Reloaded: true}}, 0
	} else {
		q.updates, q.bytes = append(q.updates, u), q.bytes+size
	}
	q.mu.Unlock()
	q.filled.Raise()
}

func (q *updateQueue) take() []mvcc.Update {
	q.mu.Lock()
	defer q.mu.Unlock()
	updates := q.updates
	q.updates, q.bytes = nil, 0
	return updates
}
