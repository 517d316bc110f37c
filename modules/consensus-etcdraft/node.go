package etcdraft

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/consensus/await"
)

type node struct {
	cfg consensus.Config

	// ctx ends when the node stops or fails. It is cancelled under mu.
	ctx         context.Context
	cancel      context.CancelFunc
	workers     sync.WaitGroup
	stopServing func()
	stopOnce    sync.Once

	wakeWriter, wakeApplier chan struct{}

	// leadership and commit are written under mu, and read without it.
	leadership atomic.Pointer[leadership]
	commit     atomic.Uint64

	// machineMu keeps Apply and Install apart. It is never held with mu.
	machineMu sync.Mutex
	// storeMu orders the writer's and the applier's changes of the stored hard state.
	storeMu sync.Mutex

	mu     sync.Mutex
	raft   *raft.RawNode
	failed bool
	// hard is raft's newest hard state. It is true of the log once every
	// queued write has been made.
	hard    consensus.HardState
	writes  []write
	applies []*pb.Message
	// applied, appliedTerm and configuration are what raft has been told of
	// the state machine.
	applied       consensus.Index
	appliedTerm   consensus.Term
	configuration consensus.Configuration
	// restored is the index of the last snapshot that raft accepted.
	restored consensus.Index
	// offered is the snapshot that raft is deciding on.
	offered *incoming
	sending map[consensus.ID]bool
	reads   reads
	// reconfiguring is set while this leader's change is unapplied, and leaving
	// once its log holds its own removal. It then appends nothing more, so that
	// a voter which holds what it commits can succeed it.
	reconfiguring, leaving bool
	// timeoutNow is the leader's last MsgTimeoutNow, kept for retryTimeoutNow.
	timeoutNow *pb.Message
	// transferTerm is the term of the election that a leadership transfer has
	// started, until it has a winner. The node does not compete in that term.
	transferTerm consensus.Term
	// changed wakes the calls that wait for any of the above.
	changed await.Condition
}

// do runs input on the raft state machine, and dispatches the outcome.
func (n *node) do(input func() error) (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return consensus.ErrStopped
	}
	defer func() {
		if value := recover(); value != nil {
			n.failLocked(panicError(value))
			err = consensus.ErrStopped
		}
	}()
	err = input()
	n.dispatch(ordinary)
	return err
}

// run is do for an input that has no result, and does not matter once the node
// has stopped.
func (n *node) run(input func()) {
	_ = n.do(func() error {
		input()
		return nil
	})
}

// step gives raft a message. The error is ignored: raft refuses only replies
// from members that it does not know, and those may be lost like any message.
func (n *node) step(m *pb.Message) { _ = n.raft.Step(m) }

func (n *node) Propose(command []byte) error {
	if len(command) == 0 {
		return fmt.Errorf("%w: the command is empty", consensus.ErrInvalid)
	}
	return n.do(func() error {
		switch {
		case !n.leads() || n.leaving:
			return consensus.ErrNotLeader
		case len(n.writes) >= maxQueuedWrites:
			return consensus.ErrBusy
		case n.raft.Propose(command) != nil:
			return n.refusal()
		}
		return nil
	})
}

// refusal says why raft dropped a leader's proposal.
func (n *node) refusal() error {
	if n.raft.BasicStatus().LeadTransferee != raft.None {
		return consensus.ErrNotLeader
	}
	return consensus.ErrBusy
}

func (n *node) Compact(ctx context.Context, through consensus.Index) error {
	if at := n.cfg.Machine.Position().Index; through > at {
		return fmt.Errorf("%w: cannot cut the log through %d with the state at %d", consensus.ErrInvalid, through, at)
	}
	// Raft reads entries until it hears that they have been applied.
	err := n.changed.Until(ctx, n.do, func() error {
		if n.applied < through {
			return await.ErrNotYet
		}
		return nil
	})
	if err == nil {
		err = n.do(func() error {
			n.workers.Add(1)
			return nil
		})
	}
	if err != nil {
		return err
	}
	defer n.workers.Done()
	if err := n.cfg.Log.Compact(through); err != nil {
		err = fmt.Errorf("etcdraft: cut the log through %d: %w", through, err)
		n.fail(err)
		return err
	}
	return nil
}

func (n *node) fail(err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.failLocked(err)
}

func (n *node) failLocked(err error) {
	if n.failed {
		return
	}
	n.failed = true
	n.halt()
	n.cfg.OnFailure(err)
}

// halt ends all work. The caller holds mu.
func (n *node) halt() {
	n.cancel()
	n.reads.fail(consensus.ErrStopped)
	n.setLeadership(leadership{term: n.leadership.Load().term})
	n.changed.Broadcast()
}

func (n *node) Stop() (err error) {
	n.stopOnce.Do(func() {
		n.mu.Lock()
		n.halt()
		n.mu.Unlock()
		n.stopServing()
		n.workers.Wait()
		err = n.closeWrites()
	})
	return err
}
