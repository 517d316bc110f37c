package hashiraft

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
)

type leadership struct {
	leader consensus.ID
	term   consensus.Term
}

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

// follower is a leader's knowledge of another member.
type follower struct {
	// match is the end of the durable log that it shares with the leader, and
	// told the highest commit index that it was sent.
	match, told consensus.Index
	// round is the last one that it confirmed.
	round uint64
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
	// receiving is set while a snapshot is on its way in.
	receiving atomic.Bool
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

func (n *node) leads() bool { return n.leadership.Load().leader == n.cfg.ID }

func (n *node) leadsIn(term consensus.Term) bool {
	return *n.leadership.Load() == leadership{leader: n.cfg.ID, term: term}
}

func (n *node) term() consensus.Term { return n.leadership.Load().term }

// settled reports whether an entry of the present term has been applied. Until
// then a leader knows neither the commit index nor the configuration.
func (n *node) settled() bool { return n.applied.Term == n.term() }

// commit is the library's commit index, as far as the local log is durable.
// The library counts a leader's own copy of an entry before it is synced.
func (n *node) commit() consensus.Index {
	e := n.engine.Load()
	return min(consensus.Index(e.raft.CommitIndex()), e.log.durableIndex())
}

// observe runs on the library's main loop, as an observer's filter.
func (n *node) observe(o *raft.Observation) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return false
	}
	switch event := o.Data.(type) {
	case raft.LeaderObservation:
		n.setLeadership(leadership{leader: memberID(event.LeaderID), term: n.term()})
	case raft.PeerObservation:
		if id := memberID(event.Peer.ID); event.Removed {
			delete(n.reign.followers, id)
		} else if n.leads() {
			n.reign.followers[id] = &follower{}
		}
	}
	return false
}

func (n *node) setLeadership(now leadership) {
	before := *n.leadership.Load()
	if now == before {
		return
	}
	n.leadership.Store(new(now))
	if now.leader != 0 && now.term >= n.handover {
		n.handover = 0
	}
	switch {
	case now.leader == n.cfg.ID:
		// The one proposal is the empty command that supervise is woken for.
		n.reign = reign{followers: map[consensus.ID]*follower{}, unapplied: 1}
		wake(n.elected)
	case now.term != before.term:
		n.reign = reign{}
	}
	if before.leader == n.cfg.ID {
		n.abdicatedAt = consensus.Index(n.engine.Load().raft.CommitIndex())
	}
	n.announceChange()
	n.cfg.OnLeader(now.leader, now.term)
}

func (n *node) Status() consensus.Status {
	now := n.leadership.Load()
	return consensus.Status{Leader: now.leader, Term: now.term, Commit: max(n.commit(), n.cfg.Machine.Position().Index)}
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
