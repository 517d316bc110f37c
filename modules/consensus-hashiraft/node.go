package hashiraft

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

// reign is what a node keeps track of in a term in which it was elected.
type reign struct {
	followers map[consensus.ID]*follower
	// unapplied and unappliedBytes measure the proposals in flight.
	unapplied, unappliedBytes int
	// round numbers the requests to confirm the leadership.
	round                       uint64
	reconfiguring, transferring bool
	// leaving is the member that the newest change removes, if it removes one.
	// A leader's own removal is its last entry, so that a voter which holds that
	// can succeed it.
	leaving consensus.ID
}

type node struct {
	cfg consensus.Config

	// ctx ends when the node stops or fails. It is cancelled under mu.
	ctx         context.Context
	cancel      context.CancelFunc
	workers     sync.WaitGroup
	stopServing func()
	stopOnce    sync.Once

	elected, wakeSyncer chan struct{}

	// engineMu is held to stop or replace the engine, and to cut the log. It
	// is taken before mu.
	engineMu sync.Mutex
	engine   atomic.Pointer[engine]
	// leadership is written under mu, and read without it.
	leadership atomic.Pointer[leadership]

	// mu is taken by the library's main loop, so its holder never waits for that.
	mu      sync.Mutex
	failed  bool
	applied consensus.Position
	reign   reign
	// abdicatedAt is the library's commit index when this node last ceased to
	// lead. It applies that far without hearing from another leader.
	abdicatedAt consensus.Index
	// yieldUntil is when this node stops giving way to another's election.
	yieldUntil time.Time
	// handover is the term of an election that a leader has called, until it
	// has a winner. Such an election is left to take its time.
	handover consensus.Term
	// changed, if not nil, is closed when a condition of await may have changed.
	changed chan struct{}
}

// locked runs f under mu, unless the node has stopped.
func (n *node) locked(f func() error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return consensus.ErrStopped
	}
	return f()
}

func (n *node) Propose(command []byte) error {
	if len(command) == 0 {
		return fmt.Errorf("%w: the command is empty", consensus.ErrInvalid)
	}
	err := n.locked(func() error {
		switch r := &n.reign; {
		case !n.leads() || r.transferring || r.leaving == n.cfg.ID:
			return consensus.ErrNotLeader
		case r.unapplied >= maxUnapplied || r.unappliedBytes >= maxUnappliedBytes:
			return consensus.ErrBusy
		default:
			r.unapplied++
			r.unappliedBytes += len(command)
			return nil
		}
	})
	if err == nil {
		n.engine.Load().raft.Apply(command, 0)
	}
	return err
}

func (n *node) Compact(ctx context.Context, through consensus.Index) error {
	n.engineMu.Lock()
	defer n.engineMu.Unlock()
	switch at := n.cfg.Machine.Position().Index; {
	case n.ctx.Err() != nil:
		return consensus.ErrStopped
	case ctx.Err() != nil:
		return ctx.Err()
	case through > at:
		return fmt.Errorf("%w: cannot cut the log through %d with the state at %d", consensus.ErrInvalid, through, at)
	}
	if err := n.cfg.Log.Compact(through); err != nil {
		return n.fail(fmt.Errorf("cut the log through %d: %w", through, err))
	}
	return nil
}

// fail halts the node, and returns the error that it reports.
func (n *node) fail(err error) error {
	err = fmt.Errorf("hashiraft: %w", err)
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.failed {
		n.failed = true
		n.halt()
		n.cfg.OnFailure(err)
	}
	return err
}

// halt ends all work. The caller holds mu.
func (n *node) halt() {
	n.cancel()
	n.setLeadership(leadership{term: n.term()})
	n.announceChange()
}

func (n *node) Stop() error {
	n.stopOnce.Do(func() {
		n.mu.Lock()
		n.halt()
		n.mu.Unlock()
		n.stopServing()
		n.workers.Wait()
	})
	return nil
}
