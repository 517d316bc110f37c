package watch

import (
	"sync"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// event is a new change together with its encodings, which watchers share.
type event struct {
	mvcc.Event
	plain, withPrevious encoding
	charge              charge
	// offset is how many bytes the dispatcher had queued before this event.
	offset int64
}

// cost bounds the memory of a change: its bytes, and at most as many for its encoding.
func cost(change mvcc.Event) int { return 2 * change.Size() }

// encoding is made by the first stream that needs it.
type encoding struct {
	encoded
	once sync.Once
	err  error
}

func (e *event) encode(store *mvcc.Store, withPrevious bool) (*encoded, error) {
	enc := &e.plain
	if withPrevious {
		enc = &e.withPrevious
	}
	enc.once.Do(func() {
		var m message
		if m, enc.err = newMessage(store, e.Event, withPrevious); enc.err == nil {
			enc.encoded = m.encode()
		}
	})
	return &enc.encoded, enc.err
}
