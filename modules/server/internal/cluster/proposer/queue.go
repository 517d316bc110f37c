package proposer

import (
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/limit"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

const (
	// A member refuses clients' commands while this many, or this many bytes, are
	// unresolved.
	maxPending      = 32768
	maxPendingBytes = 512 << 20

	// maxEntryBytes closes an entry; one command may exceed it.
	maxEntryBytes = 1 << 20
	// maxCommandBytes leaves room for the rest of a peer message. An entry that
	// fits in none would stay in the leader's log and block all that follow.
	maxCommandBytes = consensus.MaxMessageSize / 2

	// window is how many entries may be in flight. Urgent commands may make that
	// urgentWindow.
	window       = 8
	urgentWindow = 2 * window
)

// request is a command and the caller that waits for it.
type request struct {
	envelope *recordpb.Envelope
	urgent   bool
	// deadline is the caller's, or zero.
	arrived, deadline time.Time
	// entry is nil until the command is first sent.
	entry *entry
	// abandoned is set when the caller has left. The command keeps its place in the
	// window, as it still costs the leader its work, but is not sent again.
	abandoned bool

	// done receives the outcome. Before that resolved is set, and applied too if the
	// outcome comes from apply.
	done              chan command.Outcome
	resolved, applied bool
}

func (r *request) size() int                  { return len(r.envelope.Command) }
func (r *request) sequence() command.Sequence { return command.Sequence(r.envelope.Sequence) }
func isResolved(r *request) bool              { return r.resolved }

// entryState is what a member knows of an entry in flight.
type entryState uint8

const (
	// due entries have to be sent.
	due entryState = iota
	// sent entries may or may not have reached the leader.
	sent
	// inquired entries are sent ones about which the leader is being asked.
	inquired
	// accepted entries are in the log of the present leader.
	accepted
)

// entry is a group of commands in flight, of which some are unresolved.
type entry struct {
	requests   []*request
	unresolved int
	state      entryState
	// first is the sequence of the first command when the entry was last sent, at
	// sentAt. The leader knows the entry by it.
	first  command.Sequence
	sentAt time.Time
}

// queue is the bookkeeping of unresolved commands. It does no I/O and takes no
// lock.
type queue struct {
	room limit.Requests

	last command.Sequence
	// floor is the lowest unresolved sequence, or the next one if there is none.
	floor   command.Sequence
	pending map[command.Sequence]*request

	// urgent and unsent hold the commands that are in no entry yet. unsentBytes is
	// the size of the unresolved ones in unsent.
	urgent, unsent []*request
	unsentBytes    int
	inFlight       []*entry

	// advanced is when apply last resolved the oldest command, and roundTrip how
	// long after it was sent.
	advanced  time.Time
	roundTrip time.Duration
}

func newQueue() queue {
	return queue{room: limit.NewRequests("write", maxPending, maxPendingBytes), floor: 1, pending: map[command.Sequence]*request{}}
}

func (q *queue) add(r *request) error {
	switch {
	case r.urgent:
		q.room.Force(r.size())
		q.urgent = append(q.urgent, r)
	case q.room.Take(r.size()):
		q.unsent = append(q.unsent, r)
		q.unsentBytes += r.size()
	default:
		return rpctypes.ErrGRPCRequestTooManyRequests
	}
	q.last++
	r.envelope.Sequence = uint64(q.last)
	q.pending[q.last] = r
	return nil
}

// apply answers a command with its result, unless it has been answered.
func (q *queue) apply(o command.Outcome, now time.Time) {
	r := q.pending[o.Sequence]
	if r == nil {
		return
	}
	if o.Sequence == q.floor && r.entry != nil {
		q.advanced, q.roundTrip = now, now.Sub(r.entry.sentAt)
	}
	r.applied = true
	q.resolve(r, o)
}

func (q *queue) fail(r *request, err error) { q.resolve(r, command.Outcome{Err: err}) }

func (q *queue) resolve(r *request, o command.Outcome) {
	r.resolved = true
	delete(q.pending, r.sequence())
	q.room.Release(r.size())
	for q.floor <= q.last && q.pending[q.floor] == nil {
		q.floor++
	}
	switch e := r.entry; {
	case e != nil:
		if e.unresolved--; e.unresolved == 0 {
			q.inFlight = slices.DeleteFunc(q.inFlight, func(other *entry) bool { return other == e })
		}
	case !r.urgent:
		q.unsentBytes -= r.size()
	}
	r.done <- o
}

// failBefore fails every command that arrived before the given time.
func (q *queue) failBefore(arrived time.Time, err error) {
	for q.floor <= q.last && q.pending[q.floor].arrived.Before(arrived) {
		q.fail(q.pending[q.floor], err)
	}
}

// dropResolved frees the commands that were resolved before they were sent.
func (q *queue) dropResolved() {
	q.urgent, q.unsent = slices.DeleteFunc(q.urgent, isResolved), slices.DeleteFunc(q.unsent, isResolved)
}

// oldestIsAccepted reports whether the oldest command is in the leader's log.
func (q *queue) oldestIsAccepted() bool {
	r := q.pending[q.floor]
	return r != nil && r.entry != nil && r.entry.state == accepted
}

// next returns the entry to send now, if there is one, and marks it as sent.
func (q *queue) next(now time.Time) (*entry, []*recordpb.Envelope) {
	e := q.nextDue()
	if e == nil {
		if e = q.pack(now); e == nil {
			return nil, nil
		}
	}
	e.state, e.first, e.sentAt = sent, e.requests[0].sequence(), now
	envelopes := make([]*recordpb.Envelope, len(e.requests))
	for i, r := range e.requests {
		envelopes[i] = r.envelope
	}
	return e, envelopes
}

// nextDue returns an entry to send again, with only the commands that are awaited.
func (q *queue) nextDue() *entry {
	for {
		i := slices.IndexFunc(q.inFlight, func(e *entry) bool { return e.state == due })
		if i < 0 {
			return nil
		}
		e := q.inFlight[i]
		for _, r := range e.requests {
			if r.abandoned && !r.resolved {
				q.fail(r, nil)
			}
		}
		if e.requests = slices.DeleteFunc(e.requests, isResolved); len(e.requests) > 0 {
			return e
		}
	}
}

// mayPack reports whether commands that are in no entry should go now. An entry follows
// another only if it is full, or at least half as large: the leader joins them, but each
// is a message.
func (q *queue) mayPack() bool {
	switch entries := len(q.inFlight); {
	case len(q.urgent) > 0:
		return entries < urgentWindow
	case len(q.unsent) == 0:
		return false
	case q.unsentBytes >= maxEntryBytes:
		return entries < window
	default:
		return entries == 0 || entries < window && 2*len(q.unsent) >= q.inFlight[entries-1].unresolved
	}
}

// pack moves waiting commands into a new entry, if the window allows one.
func (q *queue) pack(now time.Time) *entry {
	if !q.mayPack() {
		return nil
	}
	q.shed(now)
	if q.dropResolved(); !q.mayPack() {
		return nil
	}
	from := &q.unsent
	if len(q.urgent) > 0 {
		from = &q.urgent
	}
	count, size := 0, 0
	for ; count < len(*from) && size < maxEntryBytes; count++ {
		size += (*from)[count].size()
	}
	e := &entry{requests: slices.Clone((*from)[:count]), unresolved: count}
	*from = slices.Delete(*from, 0, count)
	if from == &q.unsent {
		q.unsentBytes -= size
	}
	for _, r := range e.requests {
		r.entry = e
	}
	q.inFlight = append(q.inFlight, e)
	return e
}

// shed refuses the commands that have spent most of their time in a long queue,
// and whose results would come too late. Otherwise, once the wait is as long as
// clients' deadlines, all the work would go to callers that are about to leave.
func (q *queue) shed(now time.Time) {
	for _, r := range q.unsent {
		if q.unsentBytes <= maxEntryBytes {
			return
		}
		if !r.resolved && !r.deadline.IsZero() && r.deadline.Sub(now) < min(2*q.roundTrip, now.Sub(r.arrived)/2) {
			q.fail(r, rpctypes.ErrGRPCRequestTooManyRequests)
		}
	}
}

// resendAll makes every entry due.
func (q *queue) resendAll() {
	for _, e := range q.inFlight {
		e.state = due
	}
}

// hasSent reports whether an entry that was sent by the given time has an unknown
// fate.
func (q *queue) hasSent(by time.Time) bool {
	return slices.ContainsFunc(q.inFlight, func(e *entry) bool { return e.state == sent && !e.sentAt.After(by) })
}

// beginInquiry marks the entries that the leader's next answer covers.
func (q *queue) beginInquiry() {
	for _, e := range q.inFlight {
		if e.state == sent {
			e.state = inquired
		}
	}
}

// endInquiry takes the leader's answer. The entries that it does not name are due.
func (q *queue) endInquiry(held []command.Sequence) {
	for _, e := range q.inFlight {
		switch {
		case e.state != inquired:
		case slices.Contains(held, e.first):
			e.state = accepted
		default:
			e.state = due
		}
	}
}
