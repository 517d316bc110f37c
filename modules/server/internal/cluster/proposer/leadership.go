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

// Reign is one leader's term, as far as this member knows.
type Reign struct {
	// Leader is zero while none is known.
	Leader consensus.ID
	Term   consensus.Term
	// Vacant is the time since which no leader has been known, if none is.
	Vacant time.Time
	// Context ends with the reign.
	Context context.Context
}

// Leadership follows who leads. The zero value knows no leader.
type Leadership struct {
	mu    sync.Mutex
	reign Reign
	end   context.CancelFunc
}

// OnLeader ends the present reign and starts another.
func (l *Leadership) OnLeader(leader consensus.ID, term consensus.Term) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.begin(leader, term)
}

// Reign returns the present reign.
func (l *Leadership) Reign() Reign {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.end == nil {
		l.begin(0, 0)
	}
	return l.reign
}

// Follow calls each function with the present reign, and again after every
// change, until ctx ends. It may skip a reign that is already over.
func (l *Leadership) Follow(ctx context.Context, followers ...func(consensus.ID, consensus.Term)) {
	for {
		reign := l.Reign()
		for _, tell := range followers {
			tell(reign.Leader, reign.Term)
		}
		select {
		case <-reign.Context.Done():
		case <-ctx.Done():
			return
		}
	}
}

func (l *Leadership) begin(leader consensus.ID, term consensus.Term) {
	if l.end != nil {
		l.end()
	}
	vacant := l.reign.Vacant
	if l.end == nil || l.reign.Leader != 0 {
		vacant = time.Now()
	}
	l.reign = Reign{Leader: leader, Term: term, Vacant: vacant}
	l.reign.Context, l.end = context.WithCancel(context.Background())
}
