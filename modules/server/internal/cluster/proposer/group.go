package proposer

import (
	"bytes"
	"math"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Every entry in the log costs each member a message, a sync and a batch, however few
// commands it holds. So the leader waits for the callers that it has lately had.
const (
	// gatherPercent of those are worth waiting for, if they are at least minGathered.
	gatherPercent = 88
	minGathered   = 8
	// An entry follows the one before within waitPerTrip times as long as the log takes
	// to commit and apply one, which is short while the processors are idle.
	waitPerTrip = 3
	maxWait     = 10 * time.Millisecond
	// With each entry, the number of expected callers falls by one part in fade.
	fade = 32
)

// offer is one member's entry, on its way into the log.
type offer struct {
	from  consensus.ID
	entry []byte
	// receipt lacks the term.
	receipt receipt
	// commands counts those in the entry, and open those that its member had unresolved.
	commands, open int
}

// newOffer describes an entry that holds p, which must have a command.
func newOffer(from consensus.ID, entry []byte, p *recordpb.Proposal) offer {
	first, last := p.Envelopes[0].Sequence, p.Envelopes[len(p.Envelopes)-1].Sequence
	return offer{
		from: from, entry: entry, receipt: receipt{boot: p.Boot, first: command.Sequence(first)},
		// The floor stays behind for as long as an entry is lost.
		commands: len(p.Envelopes), open: int(min(last+1-p.Floor, window*uint64(len(p.Envelopes)))),
	}
}

// group joins the members' entries into one, while this member leads.
type group struct {
	log        Log
	leadership *Leadership
	trips      *trips
	// refuse tells a member that an entry of its own is not in the log. It must not block.
	refuse func(consensus.ID)

	mu              sync.Mutex
	waiting         []offer
	commands, bytes int
	// open is the most commands that each member has lately had unresolved.
	open map[consensus.ID]int
	// proposed is when the last entry went to the log.
	proposed time.Time
	timer    *time.Timer
	receipts receipts
}

func newGroup(log Log, leadership *Leadership, trips *trips, refuse func(consensus.ID)) *group {
	g := &group{log: log, leadership: leadership, trips: trips, refuse: refuse, open: map[consensus.ID]int{}, receipts: receipts{}}
	g.timer = time.AfterFunc(math.MaxInt64, g.flush) // until an entry waits
	return g
}

// add passes an entry to the log, now or within maxWait.
func (g *group) add(o offer) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.bytes+len(o.entry) > maxEntryBytes {
		g.propose()
	}
	g.waiting, g.commands, g.bytes = append(g.waiting, o), g.commands+o.commands, g.bytes+len(o.entry)
	g.open[o.from] = max(g.open[o.from], o.open)
	wanted, wait := g.wanted(), min(waitPerTrip*g.trips.length(), maxWait)-time.Since(g.proposed)
	if wanted < minGathered || g.commands >= wanted || g.bytes >= maxEntryBytes {
		g.propose()
	} else if wait > 0 {
		g.timer.Reset(wait)
	} else {
		g.giveUp()
	}
}

func (g *group) wanted() (commands int) {
	for _, open := range g.open {
		commands += open
	}
	return commands * gatherPercent / 100
}

// giveUp ends a wait in vain. If most callers have gone, it expects only those that came.
func (g *group) giveUp() {
	if len(g.waiting) > 0 && g.commands < g.wanted()/4 {
		clear(g.open)
		for _, o := range g.waiting {
			g.open[o.from] = max(g.open[o.from], o.open)
		}
	}
	g.propose()
}

// flush ends the wait.
func (g *group) flush() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.giveUp()
}

// propose gives each waiting entry a receipt or a refusal.
func (g *group) propose() {
	if g.timer.Stop(); len(g.waiting) == 0 {
		return
	}
	entry := g.waiting[0].entry
	if len(g.waiting) > 1 {
		entries := make([][]byte, len(g.waiting))
		for i, o := range g.waiting {
			entries[i] = o.entry
		}
		entry = bytes.Join(entries, nil)
	}
	// The term is read first, so that a change of term in between makes the receipts void.
	term := g.leadership.Current().Term
	g.proposed = time.Now()
	g.trips.begin(g.proposed)
	err := g.log.Propose(entry)
	for _, o := range g.waiting {
		if o.receipt.term = term; err == nil {
			g.receipts.add(o.from, o.receipt)
		} else {
			g.refuse(o.from)
		}
	}
	clear(g.waiting)
	g.waiting, g.commands, g.bytes = g.waiting[:0], 0, 0
	for member, open := range g.open {
		g.open[member] = max(open-open/fade-1, 0)
	}
}

// held returns the entries of a member's run that went into the log in a term. No other
// that has been offered so far will.
func (g *group) held(from consensus.ID, term consensus.Term, boot uint64) []command.Sequence {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.propose()
	return g.receipts.of(from, term, boot)
}
