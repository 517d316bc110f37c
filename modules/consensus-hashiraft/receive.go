package hashiraft

import (
	"context"
	"fmt"
	"strconv"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
)

func header(from consensus.ID) raft.RPCHeader {
	name := strconv.AppendUint(make([]byte, 0, 16), uint64(from), 16) // As serverID gives it.
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: name, Addr: name}
}

func (n *node) receiveMessage(from consensus.ID, data []byte) {
	s, err := decodeSignal(data)
	if err != nil {
		n.cfg.Logger.Warn("dropped a raft message", "from", from, "error", err)
		return
	}
	if n.ctx.Err() != nil || s.term < n.term() {
		return
	}
	switch s.kind {
	case kindCommit:
		if n.checkCommit(from, s.value) != nil {
			return
		}
		n.engine.Load().tell(&raft.AppendEntriesRequest{RPCHeader: header(from), Term: uint64(s.term), LeaderCommitIndex: s.value})
	case kindTimeoutNow:
		// The library checks neither the sender nor the term of this request.
		if *n.leadership.Load() == (leadership{leader: from, term: s.term}) {
			n.expectTransfer(s.term + 1)
			n.engine.Load().tell(&raft.TimeoutNowRequest{RPCHeader: header(from)})
		}
	case kindQuery:
		n.send(from, signal{kind: kindConfirmation, term: s.term, value: s.value})
	case kindConfirmation:
		n.recordConfirmation(from, s)
	}
}

func (n *node) receiveCall(_ context.Context, from consensus.ID, data []byte) ([]byte, error) {
	var answer reply
	var err error
	if len(data) > 0 && kind(data[0]) == kindAppend {
		answer, err = n.answerAppend(from, data)
	} else {
		answer, err = n.answerVote(from, data)
	}
	if err != nil {
		return nil, err
	}
	return answer.encode(), nil
}

func (n *node) answerAppend(from consensus.ID, data []byte) (reply, error) {
	request, err := decodeAppendRequest(data)
	if err != nil {
		return reply{}, err
	}
	if request.commit > uint64(request.end()) && request.term >= uint64(n.term()) {
		if err := n.checkCommit(from, request.commit); err != nil {
			return reply{}, err
		}
	}
	e, at := n.engine.Load(), n.cfg.Machine.Position()
	request.skipApplied(at)
	answer, err := e.ask(&raft.AppendEntriesRequest{
		RPCHeader:         header(from),
		Term:              request.term,
		PrevLogEntry:      request.previous,
		PrevLogTerm:       request.previousTerm,
		Entries:           request.entries,
		LeaderCommitIndex: request.commit,
	})
	switch {
	case err != nil:
	case answer.ok:
		err = e.log.flush(request.end())
	case answer.last >= request.previous:
		// The logs diverge. The leader would step back one entry at a time.
		answer.last = uint64(at.Index)
	}
	return answer, err
}

// checkCommit fails the node if the leader counts on entries that the log lacks.
// Beyond the entries that come with it, a commit index is at most what its receiver
// has acknowledged.
func (n *node) checkCommit(leader consensus.ID, commit uint64) error {
	if last := n.cfg.Log.Bounds().Last; commit > uint64(last) {
		return n.fail(fmt.Errorf("%w: it ends at index %d, and member %s knows it to hold %d", consensus.ErrLostEntries, last, leader, commit))
	}
	return nil
}

// skipApplied drops the part of a request that the state machine has passed.
// That is committed, so it matches, but the log may no longer show it.
func (r *appendRequest) skipApplied(at consensus.Position) {
	switch applied := uint64(at.Index); {
	case r.previous >= applied:
	case r.end() > at.Index:
		r.entries = r.entries[applied-r.previous:]
		r.previous, r.previousTerm = applied, uint64(at.Term)
	default:
		r.previous, r.previousTerm, r.entries = 0, 0, nil
	}
}

func (n *node) answerVote(from consensus.ID, data []byte) (reply, error) {
	request, err := decodeVoteRequest(data)
	if err != nil {
		return reply{}, err
	}
	if request.kind == kindTransferVote {
		n.expectTransfer(consensus.Term(request.term))
	}
	if n.lacksOnlyRemoval(request) {
		request.last++
	}
	e := n.engine.Load()
	if request.kind != kindPreVote {
		n.yield()
		return e.ask(&raft.RequestVoteRequest{
			RPCHeader:          e.candidateHeader(from),
			Term:               request.term,
			LastLogIndex:       request.last,
			LastLogTerm:        request.lastTerm,
			LeadershipTransfer: request.kind == kindTransferVote,
		})
	}
	answer, err := e.ask(&raft.RequestPreVoteRequest{
		RPCHeader:    e.candidateHeader(from),
		Term:         request.term,
		LastLogIndex: request.last,
		LastLogTerm:  request.lastTerm,
	})
	if answer.ok {
		n.yield()
	}
	return answer, err
}

// candidateHeader lets a candidate pass for a voter. The library refuses one
// that does not vote in its own configuration, so a member that missed a
// promotion would block the only election that can bring it up to date. The ID
// serves that check alone: a vote is recorded by address.
func (e *engine) candidateHeader(from consensus.ID) raft.RPCHeader {
	h := header(from)
	for _, server := range e.raft.GetConfiguration().Configuration().Servers {
		if server.Suffrage == raft.Voter {
			h.ID = []byte(server.ID)
			break
		}
	}
	return h
}
