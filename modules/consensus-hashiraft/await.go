package hashiraft

import (
	"context"
	"errors"
	"time"
)

// errNotYet makes await try again.
var errNotYet = errors.New("hashiraft: not yet")

// await repeats attempt, under mu, until it returns something other than
// errNotYet.
func (n *node) await(ctx context.Context, attempt func() error) error {
	for {
		var changed chan struct{}
		err := n.locked(func() error {
			err := attempt()
			if errors.Is(err, errNotYet) {
				if n.changed == nil {
					n.changed = make(chan struct{})
				}
				changed = n.changed
			}
			return err
		})
		if !errors.Is(err, errNotYet) {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (n *node) announceChange() {
	if n.changed != nil {
		close(n.changed)
		n.changed = nil
	}
}

func wake(worker chan<- struct{}) {
	select {
	case worker <- struct{}{}:
	default:
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
