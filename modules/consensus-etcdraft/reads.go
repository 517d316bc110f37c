package etcdraft

import (
	"context"
	"encoding/binary"

	"go.etcd.io/raft/v3"

	"github.com/rungkv/rung/modules/core/consensus"
)

// maxWaitingReads bounds the reads of a leader that has lost its majority and
// not yet stepped down.
const maxWaitingReads = 1 << 16

type readResult struct {
	index consensus.Index
	err   error
}

// reads is the queue of unconfirmed reads, which are numbered from one. A round
// is named after the newest read when it starts, and confirms all up to that.
type reads struct {
	answered uint64
	waiting  []chan<- readResult
}

func (r *reads) newest() uint64 { return r.answered + uint64(len(r.waiting)) }

func (r *reads) confirm(state raft.ReadState) {
	r.answer(binary.BigEndian.Uint64(state.RequestCtx), readResult{index: consensus.Index(state.Index)})
}

func (r *reads) fail(err error) { r.answer(r.newest(), readResult{err: err}) }

func (r *reads) answer(through uint64, result readResult) {
	for ; r.answered < through; r.answered++ {
		r.waiting[0] <- result
		r.waiting = r.waiting[1:]
	}
}

func (n *node) ReadIndex(ctx context.Context) (consensus.Index, error) {
	done := make(chan readResult, 1)
	err := n.do(func() error {
		switch {
		case !n.leads():
			return consensus.ErrNotLeader
		case len(n.reads.waiting) >= maxWaitingReads:
			return consensus.ErrBusy
		}
		n.reads.waiting = append(n.reads.waiting, done)
		n.requestReadIndex()
		return nil
	})
	if err != nil {
		return 0, err
	}
	select {
	case result := <-done:
		return result.index, result.err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// requestReadIndex starts a round for the waiting reads. It holds them until
// the leader has applied an entry of its term, because raft answers for a sole
// voter at once, even with a commit index that a restart has set back.
func (n *node) requestReadIndex() {
	if len(n.reads.waiting) > 0 && n.appliedInTerm() {
		n.raft.ReadIndex(binary.BigEndian.AppendUint64(nil, n.reads.newest()))
	}
}
