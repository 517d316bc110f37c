package machine

import (
	"context"
	"sync"

	"github.com/rungkv/rung/modules/core/consensus"
)

// cursor lets others wait for an index. It moves once the batch is published and the
// parts have told their observers.
type cursor struct {
	mu sync.Mutex
	at consensus.Index
	// moved is made by the first waiter, and closed by the next move.
	moved chan struct{}
}

func (c *cursor) set(at consensus.Index) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.at = at
	if c.moved != nil {
		close(c.moved)
		c.moved = nil
	}
}

func (c *cursor) wait(ctx context.Context, index consensus.Index) error {
	for {
		c.mu.Lock()
		if c.at >= index {
			c.mu.Unlock()
			return nil
		}
		if c.moved == nil {
			c.moved = make(chan struct{})
		}
		moved := c.moved
		c.mu.Unlock()

		select {
		case <-moved:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
