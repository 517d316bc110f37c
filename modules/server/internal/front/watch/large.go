package watch

import (
	"bytes"
	"context"
	"slices"

	"google.golang.org/grpc/mem"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// A page holds whole revisions, and one of those may delete millions of keys. An
// event takes ten times the memory of its encoding, so a watcher with too many is
// set aside, and gets a read of its own that keeps only the encodings.
const (
	// crowdedEvents is the number of events from which a page sets watchers aside.
	crowdedEvents = 16384
	// fewEvents is how many more events a watcher may then add before it is set aside.
	// Watchers of a few keys thus need no read of their own.
	fewEvents = 64
	// runBytes is the size of a run of encoded events, and far below a fragment's.
	runBytes = 32 << 10
)

// selector picks the changes that are wanted by a watcher whose position is in
// the page that starts at from. It takes those that it sets aside out of index.
type selector struct {
	index       *index
	from        int64
	anyPrevious bool

	selected int
	// further counts each watcher's events since the page became crowded.
	further map[*watcher]int
	aside   []*watcher
}

func (s *selector) pick(key []byte, revision int64) (wanted, previous bool) {
	crowded, known := s.selected >= crowdedEvents, len(s.aside)
	s.index.match(key, func(w *watcher) bool {
		if s.from <= w.next && w.next <= revision {
			wanted, previous = true, previous || w.previous
			if crowded {
				if s.further[w]++; s.setAside(w) {
					s.aside = append(s.aside, w)
				}
			}
		}
		return crowded || !wanted || s.anyPrevious && !previous
	})
	for _, w := range s.aside[known:] {
		s.index.remove(w)
	}
	if wanted {
		s.selected++
	}
	return wanted, previous
}

func (s *selector) setAside(w *watcher) bool { return s.further[w] > fewEvents }

// serveEncoded reads a page for one watcher, and for those that want the same.
func (s *scanner) serveEncoded(ctx context.Context, w *watcher) error {
	encoded := runs{store: s.store, previous: w.previous}
	read, err := s.store.Events(ctx, mvcc.EventQuery{
		From: w.next, Bytes: s.budget.pageBytes(),
		Select: func(key []byte, _ int64) (bool, bool) { return w.span.Contains(key), w.previous },
		Visit: func(e mvcc.Event) error {
			if !w.filter.passes(e) {
				return nil
			}
			return encoded.add(e)
		},
	})
	if err != nil {
		return err
	}
	encoded.end()
	p := newPage(read, w.next)
	chosen := &selection{events: encoded.events, charge: &charge{bytes: encoded.bytes}, heldBy: map[*batch]bool{}}
	for _, other := range s.scans {
		if other.next == w.next && other.filter == w.filter && other.previous == w.previous &&
			bytes.Equal(other.span.Start, w.span.Start) && bytes.Equal(other.span.End, w.span.End) {
			if p.serve(other.watcher); p.Compacted(w.next) == 0 {
				p.give(other.watcher, chosen)
			}
		}
	}
	s.handOut(p)
	return nil
}

// runs encodes changes, and joins those of one revision into few events.
type runs struct {
	store    *mvcc.Store
	previous bool

	events []*event
	bytes  int
	// open holds the encodings of the last event, until that is ended.
	open []byte
}

func (r *runs) add(change mvcc.Event) error {
	field, err := encode(r.store, change, r.previous)
	if err != nil {
		return err
	}
	if len(r.open) > 0 && len(r.open)+len(field) <= runBytes && r.last().Revision() == change.Revision() {
		r.last().joined++
	} else {
		r.end()
		r.events = append(r.events, &event{Event: change})
	}
	r.open = append(r.open, field...)
	return nil
}

func (r *runs) last() *event { return r.events[len(r.events)-1] }

func (r *runs) end() {
	if len(r.open) > 0 {
		enc := r.last().encoding(r.previous)
		enc.once.Do(func() { enc.field = mem.SliceBuffer(slices.Clone(r.open)) })
		r.bytes, r.open = r.bytes+len(r.open)+r.last().Size(), r.open[:0]
	}
}
