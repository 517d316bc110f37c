package proposer

import (
	"context"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

// retryPause is the wait after a refusal from a leader that is on its way out,
// or not yet in. News of another leader cuts it short.
const retryPause = 5 * time.Millisecond

// LeaderState is who leads in which term, as far as this member knows.
type LeaderState struct {
	// Leader is zero while none is known.
	Leader consensus.ID
	Term   consensus.Term
	// UnknownSince is the time since which no leader has been known, if none is.
	UnknownSince time.Time
	// Context ends when the leader or the term changes.
	Context context.Context
}

// Leadership follows who leads. The zero value knows no leader.
type Leadership struct {
	mu    sync.Mutex
	state LeaderState
	end   context.CancelFunc
}

// OnLeader records a change of leader or term.
func (l *Leadership) OnLeader(leader consensus.ID, term consensus.Term) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.begin(leader, term)
}

// Current returns the present state.
func (l *Leadership) Current() LeaderState {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.end == nil {
		l.begin(0, 0)
	}
	return l.state
}

// Follow calls each function with the present leader, and again after every
// change, until ctx ends. It may skip a leader that is already replaced.
func (l *Leadership) Follow(ctx context.Context, followers ...func(consensus.ID, consensus.Term)) {
	for {
		state := l.Current()
		for _, tell := range followers {
			tell(state.Leader, state.Term)
		}
		select {
		case <-state.Context.Done():
		case <-ctx.Done():
			return
		}
	}
}

func (l *Leadership) begin(leader consensus.ID, term consensus.Term) {
	if l.end != nil {
		l.end()
	}
	since := l.state.UnknownSince
	if l.end == nil || l.state.Leader != 0 {
		since = time.Now()
	}
	l.state = LeaderState{Leader: leader, Term: term, UnknownSince: since}
	l.state.Context, l.end = context.WithCancel(context.Background())
}
