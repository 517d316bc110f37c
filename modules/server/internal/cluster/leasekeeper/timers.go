package leasekeeper

import (
	"container/heap"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
)

// expiryRetry is the wait before an expiry that has not applied is proposed
// again.
const expiryRetry = time.Second

// timer is the leader's countdown for one lease at one serial.
type timer struct {
	id     int64
	serial uint64
	// ttl is the granted time in seconds.
	ttl int64

	// promised is the time until which a client may rely on the lease, and
	// deadline is that plus a new leader's grace.
	promised, deadline time.Time
	// due is the time of the next checkpoint or expiry.
	due time.Time

	// checkpointed and expiring record decisions that may be in the log. Only
	// a new serial or a new term takes them back.
	checkpointed, expiring bool

	index int // in the queue
}

func (t *timer) full() time.Duration { return time.Duration(t.ttl) * time.Second }

// timers holds a timer for every lease, for one term. The lock of the lease table guards
// it.
type timers struct {
	term     consensus.Term
	interval time.Duration
	byID     map[int64]*timer
	queue    queue
	// heardUntil is the time as of which the last round decided, and lastRound when
	// it did so.
	heardUntil, lastRound time.Time
	// sooner is raised when the first due time moves forward.
	sooner wake.Signal
}

// start sets a lease's timer from its replicated state.
func (ts *timers) start(id int64, l lease.Lease, now time.Time, grace time.Duration) {
	ts.stop(id)
	t := &timer{id: id, serial: l.Serial, ttl: l.TTL, checkpointed: l.MillisLeft != 0}
	if t.checkpointed {
		t.promised = now.Add(time.Duration(l.MillisLeft) * time.Millisecond)
	} else {
		t.promised = now.Add(t.full())
	}
	t.deadline = t.promised.Add(grace)
	t.due = ts.nextDue(t, now)
	ts.byID[id] = t
	heap.Push(&ts.queue, t)
	ts.wakeIfFirst(t)
}

func (ts *timers) stop(id int64) {
	if t, found := ts.byID[id]; found {
		heap.Remove(&ts.queue, t.index)
		delete(ts.byID, id)
	}
}

// extend gives a timer the full time from now.
func (ts *timers) extend(t *timer, full time.Duration, now time.Time) {
	t.promised = now.Add(full)
	t.deadline = t.promised
	ts.schedule(t, ts.nextDue(t, now))
	ts.wakeIfFirst(t)
}

func (ts *timers) nextDue(t *timer, now time.Time) time.Time {
	if checkpoint := now.Add(ts.interval); ts.interval > 0 && checkpoint.Before(t.deadline) {
		return checkpoint
	}
	return t.deadline
}

func (ts *timers) schedule(t *timer, due time.Time) {
	t.due = due
	heap.Fix(&ts.queue, t.index)
}

func (ts *timers) wakeIfFirst(t *timer) {
	if t.index == 0 {
		ts.sooner.Raise()
	}
}

// decisions is what the leader has to propose, and when it should look again.
type decisions struct {
	expired      []*recordpb.ExpiredLease
	checkpointed []*recordpb.CheckpointedLease
	// next is zero when there are no timers.
	next time.Time
}

// decide takes up to limit decisions that are due.
func (ts *timers) decide(now time.Time, limit int, checkpoints bool) decisions {
	var d decisions
	for len(ts.queue) > 0 {
		t := ts.queue[0]
		d.next = t.due
		if t.due.After(now) || len(d.expired)+len(d.checkpointed) == limit {
			break
		}
		if !t.deadline.After(now) {
			t.expiring = true
			d.expired = append(d.expired, &recordpb.ExpiredLease{Id: t.id, Serial: t.serial})
			ts.schedule(t, now.Add(expiryRetry))
			continue
		}
		if checkpoints {
			t.checkpointed = true
			// Rounded up, and never zero, which would mean the full time.
			left := max(t.promised.Sub(now), 0).Milliseconds() + 1
			d.checkpointed = append(d.checkpointed, &recordpb.CheckpointedLease{Id: t.id, Serial: t.serial, TimeLeft: left})
		}
		ts.schedule(t, ts.nextDue(t, now))
	}
	return d
}

// queue is a heap of timers, the first due on top.
type queue []*timer

func (q queue) Len() int           { return len(q) }
func (q queue) Less(i, j int) bool { return q[i].due.Before(q[j].due) }

func (q queue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *queue) Push(x any) {
	t := x.(*timer)
	t.index = len(*q)
	*q = append(*q, t)
}

func (q *queue) Pop() any {
	last := len(*q) - 1
	t := (*q)[last]
	(*q)[last] = nil
	*q = (*q)[:last]
	return t
}
