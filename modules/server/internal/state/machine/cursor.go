package machine

import (
	"context"
	"sync"

	"github.com/rungkv/rung/modules/core/consensus"
)

// cursor publishes the machine's position, and lets others wait for it.
type cursor struct {
	mu sync.Mutex
	at consensus.Position
	// moved is made by the first waiter, and closed by the next move.
	moved chan struct{}
}

func (c *cursor) get() consensus.Position {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.at
}

func (c *cursor) set(at consensus.Position) {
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
		if c.at.Index >= index {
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
