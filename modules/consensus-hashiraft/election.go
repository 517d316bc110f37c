package hashiraft

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
)

// supervise proposes a new leader's empty command, repeats lost read queries,
// and starts elections sooner than the library would. It stops the library when
// the node halts.
func (n *node) supervise() {
	// Members that start together must not all campaign at once.
	pause := rand.N(n.cfg.Heartbeat / 2)
	if slices.Equal(n.cfg.Machine.Position().Configuration.Voters, []consensus.ID{n.cfg.ID}) {
		pause = 0
	}
	timer := time.NewTimer(pause)
	defer timer.Stop()
	var wait electionWait
	for {
		select {
		case <-n.elected:
			n.engine.Load().raft.Apply(nil, 0)
		case <-timer.C:
			timer.Reset(n.cfg.Heartbeat/2 + rand.N(n.cfg.Heartbeat))
			n.repeatQuery()
			n.hastenElection(&wait)
		case <-n.ctx.Done():
			n.engineMu.Lock()
			defer n.engineMu.Unlock()
			n.engine.Load().stop()
			return
		}
	}
}

// electionWait measures how long the node has known no leader, in ticks of
// supervise's timer.
type electionWait struct {
	since *leadership
	// ticks counts the ticks for which the leadership has been the one in since. restarts
	// counts the restarts of the engine since there last was a leader.
	ticks, restarts int
}

// hastenElection makes the library campaign as soon as that is safe.
func (n *node) hastenElection(wait *electionWait) {
	e, now := n.engine.Load(), n.leadership.Load()
	switch state := e.raft.State(); {
	case state == raft.Follower && time.Since(e.raft.LastContact()) > n.cfg.Election:
		// An engine that has just started has had no contact, and so campaigns
		// at once: its pre-vote disturbs no leader.
		if err := e.checkLeader(); err != nil {
			n.cfg.Logger.Warn("could not hasten an election", "error", err)
		}
	case now.leader != 0:
		*wait = electionWait{}
	case wait.since != now:
		wait.since, wait.ticks = now, 0
	case n.waitsForTimeout(state):
		// Only a restart of the engine cuts that timeout short. Each election
		// gets twice as long as the last, so that a slow disk can finish one.
		if wait.ticks++; wait.ticks == 2<<wait.restarts {
			wait.restarts++
			wait.ticks = math.MinInt // Restart at most once in a term.
			_ = n.restartEngine(nil) // A failure halts the node.
		}
	}
}

// waitsForTimeout reports whether a voter that knows no leader will campaign only
// after an election timeout: it has voted or led, and is not asking for
// pre-votes. A leader that removed itself is left to apply that.
func (n *node) waitsForTimeout(state raft.RaftState) bool {
	hard := n.cfg.Log.HardState()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.applied.Configuration.Role(n.cfg.ID) != consensus.Voter || n.leading.reconfiguring || n.term() == n.transferTerm {
		return false
	}
	// A sole voter that has campaigned is waiting for its disk, and cannot lose.
	contested := len(n.applied.Configuration.Voters) > 1
	return state == raft.Follower || contested && hard.Vote == n.cfg.ID && hard.VoteTerm == hard.Term
}

// RequestPreVote asks until the pre-vote is granted or pointless. The library
// asks only once per election timeout. To avoid a split vote, a node that has
// just granted a pre-vote, or been asked for a vote, holds back its own.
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

func (n *node) yield() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.yieldUntil = time.Now().Add(n.cfg.Heartbeat)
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
		vote.kind = kindTransferVote
	}
	for {
		answer, err := n.call(ctx, memberID(id), vote.encode())
		response.Term, response.Granted = answer.term, answer.ok
		if err == nil || !sleep(ctx, n.cfg.Heartbeat/5) || *n.leadership.Load() != (leadership{term: consensus.Term(request.Term)}) {
			return err
		}
	}
}
