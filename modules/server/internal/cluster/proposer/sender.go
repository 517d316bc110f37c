package proposer

import (
	"context"
	"runtime"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

const (
	// maxRetryPause is the longest pause after a refusal. The pause doubles while
	// refusals go on, as the leader is then busy and not just handing over.
	maxRetryPause = 16 * retryPause
	// busyTimeouts is how many timeouts an accepted command waits for an apply that
	// is busy with earlier ones.
	busyTimeouts = 8
)

// Run sends commands to the leader, and takes those of other members while
// this one leads, until ctx ends. Commands then unresolved fail.
func (p *Proposer) Run(ctx context.Context, log Log) {
	incoming := newGroup(log, p.cfg.Leadership, &p.trips, func(member consensus.ID) {
		if member == p.cfg.Self {
			p.refused.Raise()
		} else {
			p.cfg.Transport.Send(member, nil)
		}
	})
	defer incoming.flush()
	defer p.cfg.Transport.Serve(consensus.Handler{Call: incoming.answer, Message: func(from consensus.ID, entry []byte) {
		if len(entry) == 0 {
			p.refused.Raise()
		} else {
			incoming.take(from, entry)
		}
	}})()
	ticker := time.NewTicker(p.cfg.Inquire / 2)
	defer ticker.Stop()
	s := &sender{Proposer: p, group: incoming, ticks: ticker.C, inTouch: time.Now()}
	for ctx.Err() == nil {
		s.sendTo(ctx, p.cfg.Leadership.Current())
		p.withQueue((*queue).resendAll)
	}
	p.withQueue(func(q *queue) {
		p.stopped = true
		q.failBefore(time.Now().Add(time.Hour), rpctypes.ErrGRPCStopped)
	})
}

// sender is the state of Run.
type sender struct {
	*Proposer
	group *group
	ticks <-chan time.Time
	// applyProgress is the last value seen, and applyMoved when that changed.
	applyProgress uint64
	applyMoved    time.Time
	// inTouch is when the member last ran with a leader and was known not to be
	// far behind it.
	inTouch time.Time
}

// wasAway reports whether the member has been paused or without a leader for so
// long that it may need a snapshot. What it sent now could end up inside that
// snapshot, which would hide the results from it.
func (s *sender) wasAway() bool { return time.Since(s.inTouch) > s.cfg.Inquire }

// sendTo sends entries to one leader, until any of them may have been lost at
// once: the leadership has changed, or a snapshot has been installed.
func (s *sender) sendTo(ctx context.Context, leader LeaderState) {
	var calls sync.WaitGroup
	defer calls.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var (
		// paused is not nil during the pause after a refusal, and answer while the
		// leader is being asked.
		paused <-chan time.Time
		answer chan []command.Sequence
		// catchingUp is not nil while a member that was away catches up.
		catchingUp chan struct{}
		// inDoubt is set when the leader should be asked.
		inDoubt bool
		pauses  = wake.Backoff(retryPause, maxRetryPause)
	)
	backOff := func() {
		if paused == nil {
			paused = time.After(pauses.NextBackOff())
		}
	}
	for {
		if inDoubt && paused == nil && answer == nil {
			s.withQueue((*queue).beginInquiry)
			reply := make(chan []command.Sequence, 1)
			calls.Go(func() { reply <- s.ask(ctx, leader) })
			answer, inDoubt = reply, false
		}
		if catchingUp == nil && leader.Leader != 0 && s.wasAway() {
			done := make(chan struct{})
			calls.Go(func() {
				defer close(done)
				// A timeout does no harm: by then the leader has taken any snapshot that this
				// member needs, so later entries cannot end up inside it.
				_ = s.cfg.CatchUp(ctx)
			})
			catchingUp = done
		}
		maySend := leader.Leader == s.cfg.Self || leader.Leader != 0 && catchingUp == nil
		if maySend && paused == nil && !s.flush(leader.Leader) {
			backOff()
		}
		select {
		case <-s.wake:
			// The scheduler runs this next; let calls that are ready join first.
			runtime.Gosched()
		case <-s.refused:
			// A refusal that arrives while nobody leads is a late one.
			if leader.Leader != 0 {
				inDoubt = true
				backOff()
			}
		case <-paused:
			paused = nil
		case held := <-answer:
			answer = nil
			s.withQueue(func(q *queue) { q.endInquiry(held) })
		case <-catchingUp:
			catchingUp, s.inTouch = nil, time.Now()
		case now := <-s.ticks:
			if leader.Leader != 0 && !s.wasAway() {
				s.inTouch = time.Now()
			}
			pauses.Reset()
			s.withQueue(func(q *queue) {
				s.expire(q, now)
				inDoubt = inDoubt || q.hasSent(now.Add(-s.cfg.Inquire))
			})
		case <-s.replaced:
			return
		case <-leader.Context.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}

// ask returns the entries that the leader has taken.
func (s *sender) ask(ctx context.Context, leader LeaderState) []command.Sequence {
	if leader.Leader == s.cfg.Self {
		return s.group.held(s.cfg.Self, leader.Term, s.cfg.Boot)
	}
	return inquire(ctx, s.cfg.Transport, leader, s.cfg.Boot)
}

// flush sends every entry that is due, and reports false if one could not be sent.
func (s *sender) flush(leader consensus.ID) bool {
	for {
		s.mu.Lock()
		e, envelopes := s.queue.next(time.Now())
		floor := s.queue.floor
		s.mu.Unlock()
		if e == nil {
			return true
		}
		proposal := &recordpb.Proposal{Member: uint64(s.cfg.Self), Boot: s.cfg.Boot, Floor: uint64(floor), Envelopes: envelopes}
		packed, err := command.Pack(proposal)
		if err == nil && leader == s.cfg.Self {
			s.group.add(newOffer(s.cfg.Self, packed, proposal))
		} else if err != nil || !s.cfg.Transport.Send(leader, packed) {
			s.withQueue(func(*queue) { e.state = due })
			return false
		}
	}
}

// expire fails the commands that have waited a timeout in vain. A queue that is
// only long fails none, and nor does one that waits for a busy apply: a caller
// that gave up would not know the outcome, and would add to the load by retrying.
func (s *sender) expire(q *queue, now time.Time) {
	if progress := s.cfg.ApplyProgress(); progress != s.applyProgress {
		s.applyProgress, s.applyMoved = progress, now
	}
	timeout := s.cfg.Timeout
	if q.oldestIsAccepted() && now.Sub(s.applyMoved) < timeout {
		timeout *= busyTimeouts
	}
	if now.Sub(q.advanced) > timeout {
		q.failBefore(now.Add(-timeout), rpctypes.ErrGRPCTimeout)
	}
	q.dropResolved()
}
