package consensussuite

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

// errInjected is what a broken log or state machine returns.
var errInjected = errors.New("injected fault")

// logState is the content of a log.
type logState struct {
	base     consensus.Index
	baseTerm consensus.Term
	records  []consensus.Record
	hard     consensus.HardState
}

func (s *logState) last() consensus.Index { return s.base + consensus.Index(len(s.records)) }

func (s *logState) term(i consensus.Index) (consensus.Term, error) {
	switch {
	case i < s.base:
		return 0, consensus.ErrCompacted
	case i > s.last():
		return 0, consensus.ErrUnavailable
	case i == s.base:
		return s.baseTerm, nil
	}
	return s.records[i-s.base-1].Term, nil
}

func (s *logState) clone() logState {
	c := *s
	c.records = slices.Clone(s.records)
	return c
}

// memoryLog is a [consensus.Log] that knows which of its writes are durable.
type memoryLog struct {
	checker *checker
	// syncs holds up Sync, and latency is the longest that one takes.
	syncs   gate
	latency time.Duration
	// beforeSync, if set, is called as each Sync begins.
	beforeSync func()
	// The faults make writes, or reads of records, fail.
	failWrites, failReads atomic.Bool
	// stopped is set once the node has stopped.
	stopped atomic.Bool

	mu            sync.Mutex
	live, durable logState
	// pending leads from durable to live; flushed counts the writes before it.
	pending []func(*logState)
	flushed int
}

func newMemoryLog(r *checker, content logState, latency time.Duration) *memoryLog {
	return &memoryLog{checker: r, latency: latency, live: content.clone(), durable: content.clone()}
}

// crash fails all further writes, and loses any number of the unsynced ones.
func (l *memoryLog) crash() { l.crashKeeping(func(unsynced int) int { return rand.N(unsynced + 1) }) }

func (l *memoryLog) crashKeeping(kept func(unsynced int) int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failWrites.Store(true)
	l.flush(l.flushed + kept(len(l.pending)))
	l.pending = nil
}

// afterRestart returns what a restarted member finds.
func (l *memoryLog) afterRestart() logState {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flush(l.flushed + len(l.pending))
	return l.durable.clone()
}

// flush makes writes durable until there are total of them.
func (l *memoryLog) flush(total int) {
	for ; l.flushed < total; l.flushed++ {
		l.pending[0](&l.durable)
		l.pending = l.pending[1:]
	}
}

func (l *memoryLog) holdsDurably(i consensus.Index, term consensus.Term) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	held, err := l.durable.term(i)
	return i < l.durable.base || err == nil && held == term
}

// votedDurably reports whether no crash can let the member vote for another in that term.
func (l *memoryLog) votedDurably(leader consensus.ID, term consensus.Term) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	hard := l.durable.hard
	return hard.Term > term || hard.VoteTerm == term && hard.Vote == leader
}

// writable says why the log takes no write. The caller holds mu.
func (l *memoryLog) writable() error {
	if l.stopped.Load() {
		return l.checker.violate("the log was written after Stop")
	}
	if l.failWrites.Load() {
		return errInjected
	}
	return nil
}

// write makes changes, unless they are not allowed. The caller holds mu.
func (l *memoryLog) write(allowed bool, call string, changes ...func(*logState)) error {
	if err := l.writable(); err != nil {
		return err
	}
	if !allowed {
		return l.checker.violate("%s broke the log's rules, with records (%d, %d] and %+v", call, l.live.base, l.live.last(), l.live.hard)
	}
	for _, change := range changes {
		change(&l.live)
	}
	l.pending = append(l.pending, changes...)
	return nil
}

func (l *memoryLog) Bounds() consensus.Bounds {
	l.mu.Lock()
	defer l.mu.Unlock()
	return consensus.Bounds{Base: l.live.base, Last: l.live.last()}
}

func (l *memoryLog) Term(i consensus.Index) (consensus.Term, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.live.term(i)
}

func (l *memoryLog) Records(from, to consensus.Index, maxBytes int) ([]consensus.Record, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.failReads.Load():
		return nil, errInjected
	case from <= l.live.base:
		return nil, consensus.ErrCompacted
	case to > l.live.last()+1:
		return nil, consensus.ErrUnavailable
	}
	var records []consensus.Record
	for i := from; i < to && (i == from || maxBytes >= 0); i++ {
		record := l.live.records[i-l.live.base-1]
		records = append(records, record)
		maxBytes -= len(record.Data)
	}
	return records, nil
}

func (l *memoryLog) Append(records []consensus.Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	allowed := true
	changes := make([]func(*logState), len(records))
	for i, r := range records {
		first := records[0].Index
		allowed = allowed && first > l.live.base && first <= l.live.last()+1 && r.Index == first+consensus.Index(i)
		changes[i] = func(s *logState) { s.records = append(s.records[:r.Index-s.base-1], r) }
	}
	return l.write(allowed, "Append", changes...)
}

func (l *memoryLog) Truncate(last consensus.Index) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.write(last >= l.live.base, "Truncate", func(s *logState) { s.records = s.records[:min(last, s.last())-s.base] })
}

func (l *memoryLog) HardState() consensus.HardState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.live.hard
}

func (l *memoryLog) SetHardState(hard consensus.HardState) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.live.hard
	secondVote := old.Vote != 0 && hard.VoteTerm == old.VoteTerm && hard.Vote != old.Vote
	allowed := hard.Term >= old.Term && !secondVote && hard.Commit <= l.live.last()
	return l.write(allowed, "SetHardState", func(s *logState) { s.hard = hard })
}

func (l *memoryLog) Sync() error {
	if l.beforeSync != nil {
		l.beforeSync()
	}
	l.mu.Lock()
	total := l.flushed + len(l.pending)
	l.mu.Unlock()
	l.syncs.pass(nil)
	if l.latency > 0 {
		time.Sleep(rand.N(l.latency))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.writable(); err != nil {
		return err
	}
	l.flush(total)
	return nil
}

func (l *memoryLog) Compact(through consensus.Index) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.write(through <= l.live.last(), "Compact", func(s *logState) {
		if through > s.base {
			cut := through - s.base
			s.base, s.baseTerm, s.records = through, s.records[cut-1].Term, s.records[cut:]
		}
	})
	if err == nil {
		l.flush(l.flushed + len(l.pending))
	}
	return err
}

func (l *memoryLog) Reset(index consensus.Index, term consensus.Term) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.write(true, "Reset", func(s *logState) { s.base, s.baseTerm, s.records = index, term, nil })
	if err == nil {
		l.flush(l.flushed + len(l.pending))
	}
	return err
}
