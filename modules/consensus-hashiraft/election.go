package hashiraft

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
)

// supervise does what the library does late or not at all, and stops it when
// the node halts.
func (n *node) supervise() {
	// Members that start together must not all stand at once.
	pause := rand.N(n.cfg.Heartbeat / 2)
	if slices.Equal(n.cfg.Machine.Position().Configuration.Voters, []consensus.ID{n.cfg.ID}) {
		pause = 0
	}
	timer := time.NewTimer(pause)
	defer timer.Stop()
	var standing candidacy
	for {
		select {
		case <-n.elected:
			n.engine.Load().raft.Apply(nil, 0)
		case <-timer.C:
			timer.Reset(n.cfg.Heartbeat/2 + rand.N(n.cfg.Heartbeat))
			n.repeatQuery()
			n.hastenElection(&standing)
		case <-n.ctx.Done():
			n.engineMu.Lock()
			defer n.engineMu.Unlock()
			n.engine.Load().stop()
			return
		}
	}
}

// candidacy times this node's elections in turns of supervise.
type candidacy struct {
	term consensus.Term
	// turns is the age of the election in term, and failed counts those before
	// it since a leader was last known.
	turns, failed int
}

func (n *node) hastenElection(c *candidacy) {
	e, now, hard := n.engine.Load(), n.leadership.Load(), n.cfg.Log.HardState()
	switch state := e.raft.State(); {
	case state == raft.Follower && time.Since(e.raft.LastContact()) > n.cfg.Election:
		// An engine that has just started has had no contact, and so stands
		// at once: its pre-vote disturbs no leader.
		if err := e.checkLeader(); err != nil {
			n.cfg.Logger.Warn("could not hasten an election", "error", err)
		}
	case now.leader != 0:
		*c = candidacy{}
	case state != raft.Candidate || hard.Vote != n.cfg.ID || hard.VoteTerm != now.term:
	case c.term != now.term:
		c.term, c.turns = now.term, 0
	default:
		// Only a fresh start ends a split vote before the timeout. Each
		// election gets twice as long, so that a slow disk can finish one.
		if c.turns++; c.turns == 2<<c.failed {
			c.failed++
			c.turns = math.MinInt // Once for each term.
			_ = n.restartEngine(nil) // A failure halts the node.
		}
	}
}

// RequestPreVote asks until the pre-vote is granted or pointless. The library
// asks only once per election timeout. To avoid a split vote, a node that has
// just granted a pre-vote holds back its own.
func (t *transport) RequestPreVote(id raft.ServerID, _ raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	n := t.n
	ctx, cancel := context.WithTimeout(t.ctx, 2*n.cfg.Election)
	defer cancel()
	vote := voteRequest{kind: kindPreVote, term: request.Term, last: request.LastLogIndex, lastTerm: request.LastLogTerm}
	response.Term = request.Term
	for *n.leadership.Load() == (leadership{term: consensus.Term(request.Term - 1)}) {
		if !n.yielding() {
			answer, err := n.call(ctx, memberID(id), vote.encode())
			if err == nil && (answer.term > request.Term || answer.ok && !n.yielding()) {
				response.Term, response.Granted = answer.term, answer.ok
				break
			}
		}
		if !sleep(ctx, n.cfg.Heartbeat/10+rand.N(n.cfg.Heartbeat/2)) {
			break
		}
	}
	return nil
}

func (n *node) yielding() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return time.Now().Before(n.yieldUntil)
}

// RequestVote asks until it is answered or the election is over.
func (t *transport) RequestVote(id raft.ServerID, _ raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	n := t.n
	ctx, cancel := context.WithTimeout(t.ctx, 2*n.cfg.Election)
	defer cancel()
	vote := voteRequest{kind: kindVote, term: request.Term, last: request.LastLogIndex, lastTerm: request.LastLogTerm}
	if request.LeadershipTransfer {
		vote.kind = kindSummonedVote
	}
	for {
		answer, err := n.call(ctx, memberID(id), vote.encode())
		response.Term, response.Granted = answer.term, answer.ok
		if err == nil || !sleep(ctx, n.cfg.Heartbeat/5) || *n.leadership.Load() != (leadership{term: consensus.Term(request.Term)}) {
			return err
		}
	}
}

// TimeoutNow belongs to the library's own transfer.
func (*transport) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errors.ErrUnsupported
}

// Transfer holds back proposals until those in flight are applied and the
// voter has the whole log, and then summons it to stand.
func (n *node) Transfer(ctx context.Context, to consensus.ID) error {
	limited, cancel := context.WithTimeout(ctx, n.cfg.Election)
	defer cancel()
	var begunIn *leadership
	summoned := false
	err := n.await(limited, func() error {
		now := n.leadership.Load()
		switch {
		case now.leader == to && to != 0:
			return nil
		case begunIn == nil:
			if err := n.beginTransfer(to); err != nil {
				return err
			}
			begunIn = now
		case now != begunIn && now.leader != 0:
			return fmt.Errorf("%w, but not to member %v", consensus.ErrLeadershipLost, to)
		}
		if now == begunIn && !summoned && n.canTakeOver(to) {
			summoned = true
			n.send(to, signal{kind: kindSummons, term: now.term})
		}
		return errNotYet
	})
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.leadership.Load() == begunIn {
		n.reign.transferring = false
	}
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return fmt.Errorf("hashiraft: member %v did not take over within %v", to, n.cfg.Election)
	}
	return err
}

func (n *node) beginTransfer(to consensus.ID) error {
	switch {
	case !n.leads():
		return consensus.ErrNotLeader
	case n.applied.Configuration.Role(to) != consensus.Voter:
		return fmt.Errorf("%w: member %v is not a voter", consensus.ErrInvalid, to)
	case n.reign.transferring:
		return consensus.ErrBusy
	}
	n.reign.transferring = true
	return nil
}

func (n *node) canTakeOver(id consensus.ID) bool {
	f := n.reign.followers[id]
	return f != nil && n.reign.unapplied == 0 && !n.reign.reconfiguring && f.match >= n.cfg.Log.Bounds().Last
}

// summonSuccessor asks the voter with the longest log to stand, so that a
// leader's removal does not cost an election timeout.
func (n *node) summonSuccessor() {
	var successor consensus.ID
	var longest consensus.Index
	for _, id := range n.applied.Configuration.Voters {
		if f := n.reign.followers[id]; f != nil && f.match >= longest {
			successor, longest = id, f.match
		}
	}
	n.send(successor, signal{kind: kindSummons, term: n.term()})
}
