package peer

import (
	"context"
	"io"
	"sync"

	"github.com/rungkv/rung/modules/core/consensus"
)

const (
	// outboxLimit is the backlog above which frames are dropped.
	outboxLimit = 64 << 20
	// keptBuffer is the largest buffer that is reused.
	keptBuffer = 1 << 20
)

// outbox gathers the frames for one connection, so that a burst costs one
// write and no sender waits for the network.
type outbox struct {
	wake chan struct{}

	mu     sync.Mutex
	queued []byte
}

func newOutbox() *outbox { return &outbox{wake: make(chan struct{}, 1)} }

// put reports whether there was room for f.
func (o *outbox) put(f frame) bool {
	if len(f.payload) > consensus.MaxMessageSize {
		return false
	}
	o.mu.Lock()
	room := len(o.queued) < outboxLimit
	if room {
		o.queued = f.appendTo(o.queued)
	}
	o.mu.Unlock()
	signal(o.wake)
	return room
}

// drain writes frames to w until it fails, or until ctx ends and the backlog
// of that moment is written.
func (o *outbox) drain(ctx context.Context, w io.Writer) error {
	var spare []byte
	for last := false; !last; {
		select {
		case <-o.wake:
		case <-ctx.Done():
			last = true
		}
		o.mu.Lock()
		batch := o.queued
		o.queued, spare = spare, nil
		o.mu.Unlock()
		if len(batch) > 0 {
			if _, err := w.Write(batch); err != nil {
				return err
			}
		}
		if cap(batch) <= keptBuffer {
			spare = batch[:0]
		}
	}
	return ctx.Err()
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
