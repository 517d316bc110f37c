package etcdraft

import (
	"context"
	"errors"
)

// errNotYet makes await try again.
var errNotYet = errors.New("etcdraft: not yet")

// await repeats attempt, as an input of do, until it returns something other
// than errNotYet.
func (n *node) await(ctx context.Context, attempt func() error) error {
	for {
		var changed chan struct{}
		err := n.do(func() error {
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
