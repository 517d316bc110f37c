package watch

import (
	"cmp"
	"context"
	"slices"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// scanner reads history for the unsynced watchers whose streams have room. Each
// turn reads one page, which serves every watcher whose position is in it.
//
// Turns alternate between two starting points. One is the watcher that is
// furthest behind, so that it meets the others and they go on together. The
// other is the one that has waited longest, so that none starves.
type scanner struct {
	store      *mvcc.Store
	dispatcher *dispatcher
	budget     *budget

	// memory holds a turn's page, and runs encodes what watchers get of it.
	memory mvcc.EventMemory
	runs   *runs

	scans []scan
	// index holds the watchers of scans.
	index index
	turn  uint64
}

// scan is a watcher in the scanner's care.
type scan struct {
	*watcher
	// served is the last turn that moved the watcher.
	served uint64
	// overtaken says that it has read all of history, but the dispatcher had moved on.
	overtaken bool
}

func (s *scanner) run(ctx context.Context) {
	for {
		select {
		case <-s.dispatcher.scanWanted:
		case <-ctx.Done():
			return
		}
		for ctx.Err() == nil && s.takeOn() {
			s.takeTurn(ctx)
		}
	}
}

// takeOn adds the watchers that are new to the scanner, and reports whether it
// has any to serve.
func (s *scanner) takeOn() bool {
	d := s.dispatcher
	d.mu.Lock()
	added := d.toScan
	d.toScan = nil
	d.mu.Unlock()
	for _, w := range added {
		s.index.insert(w)
		s.scans = append(s.scans, scan{watcher: w, served: s.turn})
	}
	return len(s.scans) > 0
}

func (s *scanner) takeTurn(ctx context.Context) {
	s.turn++
	defer s.memory.Reset()
	first := slices.MinFunc(s.scans, func(a, b scan) int {
		if s.turn%2 == 0 {
			return cmp.Or(cmp.Compare(a.served, b.served), cmp.Compare(a.next, b.next))
		}
		return cmp.Compare(a.next, b.next)
	})
	if first.overtaken {
		// The dispatcher is held still, or steady writes could keep this watcher a step behind
		// for ever. Little is left to read.
		s.dispatcher.advancing.Lock()
		defer s.dispatcher.advancing.Unlock()
	}
	// If ctx has ended, the service ends the streams.
	if err := s.servePage(ctx, first.watcher); err != nil && ctx.Err() == nil {
		s.fail(err)
	}
}

// servePage reads the page that starts at first's position. Of the watchers that it
// sets aside it then serves one, so that no turn is in vain.
func (s *scanner) servePage(ctx context.Context, first *watcher) error {
	chooser := &selector{
		index: &s.index, from: first.next, further: map[*watcher]int{},
		anyPrevious: slices.ContainsFunc(s.scans, func(sc scan) bool { return sc.previous }),
	}
	read, err := s.store.Events(ctx, mvcc.EventQuery{From: first.next, Bytes: s.budget.pageBytes(), Select: chooser.pick, Memory: &s.memory})
	if err != nil {
		return err
	}
	for _, w := range chooser.aside {
		s.index.insert(w)
	}
	p := newPage(read, first.next, s.runs)
	if !chooser.setAside(first) {
		p.serve(first)
	}
	for _, other := range s.scans {
		if other.watcher != first && !chooser.setAside(other.watcher) {
			p.serve(other.watcher)
		}
	}
	if p.err != nil {
		return p.err
	}
	s.handOut(p)
	s.memory.Reset()
	if len(chooser.aside) > 0 && slices.ContainsFunc(s.scans, func(sc scan) bool { return sc.watcher == chooser.aside[0] }) {
		return s.serveEncoded(ctx, chooser.aside[0])
	}
	return nil
}

// handOut gives the streams their batches, and moves the watchers that the page
// has served. It lets go of those that are synced, ended or without room.
func (s *scanner) handOut(p *page) {
	d := s.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	refused, full := map[*queue]bool{}, map[*queue]bool{}
	for q, b := range p.batches {
		if !slices.ContainsFunc(b.deliveries, func(sent delivery) bool { return sent.to.state == unsynced }) {
			continue // the stream may have closed its account
		}
		if refused[q] = !q.account.reserve(b, history); !refused[q] {
			q.add(b)
		}
		full[q] = !q.account.wantsHistory()
	}

	kept := s.scans[:0]
	for _, sc := range s.scans {
		w := sc.watcher
		if w.state == unsynced && !refused[w.queue] && p.served[w] {
			sc.served, sc.overtaken = s.turn, p.Next > p.Revision
			if p.Compacted(w.next) != 0 {
				d.setState(w, removed)
			} else if w.advance(max(w.next, min(p.Next, p.Revision+1))); w.next > d.revision {
				d.setState(w, synced)
			}
		}
		if w.state == unsynced && !full[w.queue] {
			kept = append(kept, sc)
			continue
		}
		s.index.remove(w)
		if w.state == unsynced {
			w.queue.pause(w)
		}
	}
	clear(s.scans[len(kept):])
	s.scans = kept
}

// fail ends the streams of all the scanner's watchers.
func (s *scanner) fail(err error) {
	s.dispatcher.mu.Lock()
	defer s.dispatcher.mu.Unlock()
	for _, sc := range s.scans {
		sc.queue.err = err
		sc.queue.wake.Raise()
	}
	s.scans, s.index = nil, index{}
}
