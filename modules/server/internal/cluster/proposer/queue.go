package proposer

import (
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

const (
	// A member refuses further commands while this many, or this many bytes,
	// are unresolved.
	maxPending      = 32768
	maxPendingBytes = 256 << 20

	// maxEntryBytes closes an entry; one command may exceed it.
	maxEntryBytes = 1 << 20
	// maxCommandBytes leaves room for the rest of a peer message. An entry that
	// fits in none would stay in the leader's log and block all that follow.
	maxCommandBytes = consensus.MaxMessageSize / 2

	// fullWindow is how many entries may be in flight when they are full, and so
	// gain nothing by waiting.
	fullWindow = 8
)

// Sequence numbers a command within one run of its member.
type Sequence uint64

// Outcome is what apply made of one of this member's commands.
type Outcome struct {
	Sequence Sequence
	Response proto.Message
	Err      error
}

type request struct {
	envelope *recordpb.Envelope
	arrived  time.Time
	done     chan Outcome
	// flight is nil until the request is first sent.
	flight *flight
}

// flight is an entry that has been sent and still has unresolved commands.
type flight struct {
	requests   []*request
	unresolved int
	// sent is zero when the entry is due to be sent again.
	sent time.Time
}

// queue is the bookkeeping of unresolved commands. It does no I/O and takes no
// lock.
type queue struct {
	last Sequence
	// retired is the highest sequence with nothing unresolved at or below it.
	retired      Sequence
	pending      map[Sequence]*request
	pendingBytes int

	unsent  []*request
	flights []*flight
}

func (q *queue) add(r *request) error {
	if len(q.pending) >= maxPending || q.pendingBytes >= maxPendingBytes {
		return rpctypes.ErrGRPCRequestTooManyRequests
	}
	q.last++
	r.envelope.Sequence = uint64(q.last)
	q.pending[q.last] = r
	q.pendingBytes += len(r.envelope.Command)
	q.unsent = append(q.unsent, r)
	return nil
}

// resolve answers a command, unless that has been done.
func (q *queue) resolve(o Outcome) {
	r := q.pending[o.Sequence]
	if r == nil {
		return
	}
	delete(q.pending, o.Sequence)
	q.pendingBytes -= len(r.envelope.Command)
	for q.retired < q.last && q.pending[q.retired+1] == nil {
		q.retired++
	}
	if f := r.flight; f != nil {
		if f.unresolved--; f.unresolved == 0 {
			q.flights = slices.DeleteFunc(q.flights, func(other *flight) bool { return other == f })
		}
	}
	r.done <- o
}

// fail answers every command that arrived before the given time.
func (q *queue) fail(before time.Time, err error) {
	for q.retired < q.last && q.pending[q.retired+1].arrived.Before(before) {
		q.resolve(Outcome{Sequence: q.retired + 1, Err: err})
	}
	q.unsent = slices.DeleteFunc(q.unsent, q.resolved)
}

func (q *queue) resolved(r *request) bool { return q.pending[Sequence(r.envelope.Sequence)] == nil }

// recall marks the entries last sent before the given time to be sent again.
func (q *queue) recall(before time.Time) {
	for _, f := range q.flights {
		if !f.sent.After(before) {
			f.sent = time.Time{}
		}
	}
}

// next returns the commands of the next entry to send, if any is due.
func (q *queue) next(now time.Time) []*recordpb.Envelope {
	var f *flight
	if i := slices.IndexFunc(q.flights, func(f *flight) bool { return f.sent.IsZero() }); i >= 0 {
		f = q.flights[i]
		f.requests = slices.DeleteFunc(f.requests, q.resolved)
	} else if f = q.board(); f == nil {
		return nil
	}
	f.sent = now
	envelopes := make([]*recordpb.Envelope, len(f.requests))
	for i, r := range f.requests {
		envelopes[i] = r.envelope
	}
	return envelopes
}

// worthSending reports whether the unsent commands should go without waiting for
// more. A second entry overlaps the first only if it is at least as large: a few
// commands would cost every member a sync and a commit of their own.
func (q *queue) worthSending() bool {
	return len(q.flights) == 0 || len(q.flights) == 1 && len(q.unsent) >= q.flights[0].unresolved
}

// mayBoard is false only if board would certainly return nil.
func (q *queue) mayBoard() bool {
	return len(q.unsent) > 0 && (q.worthSending() || len(q.flights) < fullWindow && q.pendingBytes >= maxEntryBytes)
}

// board moves unsent commands into a new flight, if the window allows one.
func (q *queue) board() *flight {
	if !q.mayBoard() {
		return nil
	}
	q.unsent = slices.DeleteFunc(q.unsent, q.resolved)
	count, size := 0, 0
	for ; count < len(q.unsent) && size < maxEntryBytes; count++ {
		size += len(q.unsent[count].envelope.Command)
	}
	if count == 0 || !q.worthSending() && size < maxEntryBytes {
		return nil
	}
	f := &flight{requests: slices.Clone(q.unsent[:count]), unresolved: count}
	q.unsent = slices.Delete(q.unsent, 0, count)
	for _, r := range f.requests {
		r.flight = f
	}
	q.flights = append(q.flights, f)
	return f
}
