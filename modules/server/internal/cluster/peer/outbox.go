package peer

import (
	"context"
	"io"
	"slices"
	"sync"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

const (
	// outboxLimit is the backlog above which frames are dropped.
	outboxLimit = 64 << 20
	// keptBuffer is the largest buffer that is reused.
	keptBuffer = 4 << 20
	// directLimit is the largest frame that its sender writes itself.
	directLimit = 16 << 10
)

// outbox gathers the frames for one connection, so that a burst costs one
// write and no sender waits for the network.
type outbox struct {
	wake wake.Signal

	mu     sync.Mutex
	queued []byte
	// idle is the connection while drain has nothing to write to it, and otherwise nil.
	idle eagerWriter
}

// eagerWriter can take bytes without ever waiting.
type eagerWriter interface {
	// writeNow returns how much of p it has written, which may be nothing.
	writeNow(p []byte) int
}

func newOutbox() *outbox { return &outbox{wake: wake.NewSignal()} }

// put reports whether there was room for f. A small frame for an idle connection
// leaves at once: its sender may be about to sync, and would keep drain waiting
// for a thread.
func (o *outbox) put(f frame) bool {
	if len(f.payload) > consensus.MaxMessageSize {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.queued) >= outboxLimit {
		return false
	}
	direct := o.idle != nil && len(o.queued) == 0 && len(f.payload) <= directLimit
	o.queued = f.appendTo(o.queued)
	if direct {
		o.queued = slices.Delete(o.queued, 0, o.idle.writeNow(o.queued))
	}
	if len(o.queued) > 0 {
		o.wake.Raise()
	}
	return true
}

// drain writes frames to w until it fails, or until ctx ends and the backlog
// of that moment is written.
func (o *outbox) drain(ctx context.Context, w io.Writer) error {
	var spare []byte
	eager, _ := w.(eagerWriter)
	for last := false; !last; {
		o.mu.Lock()
		o.idle = eager
		o.mu.Unlock()
		select {
		case <-o.wake:
		case <-ctx.Done():
			last = true
		}
		o.mu.Lock()
		batch := o.queued
		o.queued, o.idle, spare = spare, nil, nil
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
