package watch

import (
	"sync"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	inboxBytes = 32 << 20
	// updateBytes is the cost of an update beside its events.
	updateBytes = 64
)

// inbox carries the store's updates to the hub without blocking the writer.
type inbox struct {
	filled wake.Signal

	mu      sync.Mutex
	updates []mvcc.Update
	bytes   int
}

// post adds u. An inbox that is full forgets its events, as if the store had
// been reloaded, and watchers read them from history.
func (in *inbox) post(u mvcc.Update) {
	size := updateBytes
	for _, e := range u.Events {
		size += e.Size()
	}
	in.mu.Lock()
	if in.bytes > inboxBytes {
		in.updates, in.bytes = []mvcc.Update{{Revision: u.Revision, Reloaded: true}}, 0
	} else {
		in.updates, in.bytes = append(in.updates, u), in.bytes+size
	}
	in.mu.Unlock()
	in.filled.Raise()
}

func (in *inbox) take() []mvcc.Update {
	in.mu.Lock()
	defer in.mu.Unlock()
	updates := in.updates
	in.updates, in.bytes = nil, 0
	return updates
}
