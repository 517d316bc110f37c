package hashiraft

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/consensus/await"
)

// leaderState is what a node keeps track of in a term in which it was elected.
type leaderState struct {
	followers map[consensus.ID]*follower
	// unapplied and unappliedBytes measure the proposals in flight, and
	// uncommitted counts those that may not have reached the log yet.
	unapplied, unappliedBytes, uncommitted int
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

	elected, wakeSyncer, wakeApplier chan struct{}

	// engineMu is held to stop or replace the engine, and to cut the log. It
	// is taken before mu.
	engineMu sync.Mutex
	engine   atomic.Pointer[engine]
	// machineMu keeps Apply and Install apart. It is taken after engineMu and
	// before mu.
	machineMu sync.Mutex
	// leadership is written under mu, and read without it.
	leadership atomic.Pointer[leadership]

	// mu is taken by the library's main loop, so its holder must never wait for
	// the main loop.
	mu     sync.Mutex
	failed bool
	// committed is the last index that the present engine has delivered or
	// started from, and applied is how far the applier has come.
	committed consensus.Index
	applied   consensus.Position
	leading   leaderState
	// commitAtStepDown is the library's commit index when this node last ceased to
	// lead. It applies that far without hearing from another leader.
	commitAtStepDown consensus.Index
	// yieldUntil is how long this node holds back its own pre-votes, so as not
	// to split the vote with another candidate.
	yieldUntil time.Time
	// transferTerm is the term of the election that a leadership transfer has
	// started, until it has a winner. The node does not compete in that term.
	transferTerm consensus.Term
	// changed wakes the calls that wait for any of the above.
	changed await.Condition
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
		switch r := &n.leading; {
		case !n.leads() || r.transferring || r.leaving == n.cfg.ID:
			return consensus.ErrNotLeader
		case r.unapplied >= maxUnapplied || r.unappliedBytes >= maxUnappliedBytes:
			return consensus.ErrBusy
		default:
			r.unapplied++
			r.uncommitted++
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
	if at := n.cfg.Machine.Position().Index; through > at {
		return fmt.Errorf("%w: cannot cut the log through %d with the state at %d", consensus.ErrInvalid, through, at)
	}
	// An engine that restarted during an Apply is behind the state, and will read
	// the entries between the two.
	err := n.changed.Until(ctx, n.locked, func() error {
		if n.committed < through {
			return await.ErrNotYet
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	n.engineMu.Lock()
	defer n.engineMu.Unlock()
	if n.ctx.Err() != nil {
		return consensus.ErrStopped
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
	n.changed.Broadcast()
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
