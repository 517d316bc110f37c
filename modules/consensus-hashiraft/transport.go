package hashiraft

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
)

var (
	errRemoved    = errors.New("hashiraft: the member was removed")
	errForeignLog = errors.New("hashiraft: the member's log shares no entry with this cluster's")
)

// transport carries one engine's requests. A member's address is its ID.
type transport struct {
	n        *node
	ctx      context.Context
	requests chan raft.RPC
}

var _ raft.WithPreVote = (*transport)(nil)

func (t *transport) Consumer() <-chan raft.RPC { return t.requests }

func (t *transport) LocalAddr() raft.ServerAddress { return raft.ServerAddress(serverID(t.n.cfg.ID)) }

func (*transport) EncodePeer(_ raft.ServerID, address raft.ServerAddress) []byte {
	return []byte(address)
}

func (*transport) DecodePeer(address []byte) raft.ServerAddress { return raft.ServerAddress(address) }

// SetHeartbeatHandler declines the fast path, which can make logs diverge.
func (*transport) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntriesPipeline declines: with one request in flight, the entries that
// gather meanwhile share the follower's next sync.
func (*transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// AppendEntries returns only with the follower's answer, or once it is no
// longer this node's follower in the request's term.
func (t *transport) AppendEntries(id raft.ServerID, _ raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	*response = raft.AppendEntriesResponse{Term: request.Term, NoRetryBackoff: true}
	if slices.ContainsFunc(request.Entries, isPlaceholder) {
		if request.PrevLogEntry == 0 {
			return errForeignLog
		}
		// The entry was cut. A rejection sends the library on to a snapshot.
		return nil
	}
	to := memberID(id)
	if slices.ContainsFunc(request.Entries, isConfiguration) {
		if err := t.n.awaitRemoval(t.ctx, to, consensus.Term(request.Term)); err != nil {
			return err
		}
	}
	part := appendRequest{term: request.Term, previous: request.PrevLogEntry, previousTerm: request.PrevLogTerm}
	for rest := request.Entries; ; {
		count := fitting(rest)
		part.entries, rest = rest[:count], rest[count:]
		answer, err := t.deliver(to, part)
		if err != nil {
			return err
		}
		if !answer.ok || len(rest) == 0 {
			response.Term, response.LastLog, response.Success = answer.term, answer.last, answer.ok
			return nil
		}
		part.previous, part.previousTerm = uint64(part.end()), part.entries[count-1].Term
	}
}

// fitting returns how many of the entries go into one request.
func fitting(entries []*raft.Log) int {
	size := 0
	for i, e := range entries {
		if size += len(e.Data); size > maxAppendBytes && i > 0 {
			return i
		}
	}
	return len(entries)
}

// deliver repeats a request until it is answered.
func (t *transport) deliver(to consensus.ID, request appendRequest) (reply, error) {
	n, timeout := t.n, t.n.cfg.Election
	for {
		f, err := n.prepareAppend(to, &request)
		if err != nil {
			return reply{}, err
		}
		ctx, cancel := context.WithTimeout(t.ctx, timeout)
		answer, err := n.call(ctx, to, request.encode())
		if ctx.Err() != nil { // The link or the member's disk may just be slow.
			timeout = min(2*timeout, 16*n.cfg.Election)
		}
		cancel()
		switch {
		case err == nil:
			if answer.ok {
				n.acknowledge(to, f, request.end(), consensus.Index(request.commit))
			}
			return answer, nil
		case f == nil:
			return reply{}, errRemoved
		case !sleep(t.ctx, n.cfg.Heartbeat/5):
			return reply{}, consensus.ErrStopped
		}
	}
}

func (n *node) send(to consensus.ID, s signal) { n.cfg.Transport.Send(to, s.encode()) }

func (n *node) call(ctx context.Context, to consensus.ID, request []byte) (reply, error) {
	if err := ctx.Err(); err != nil {
		return reply{}, err
	}
	data, err := n.cfg.Transport.Call(ctx, to, request)
	if err != nil {
		return reply{}, err
	}
	return decodeReply(data)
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
