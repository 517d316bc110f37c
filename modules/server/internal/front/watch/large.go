package watch

import (
	"bytes"
	"context"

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
	read, err := s.store.Events(ctx, mvcc.EventQuery{
		From: w.next, Bytes: s.budget.pageBytes(), Memory: &s.memory,
		Select: func(key []byte, _ int64) (bool, bool) { return w.span.Contains(key), w.previous },
		Visit: func(e mvcc.Event) error {
			if !w.filter.passes(e) {
				return nil
			}
			return s.runs.add(e, w.previous)
		},
	})
	chosen := newSelection(s.runs.take())
	if err != nil {
		return err
	}
	p := newPage(read, w.next, s.runs)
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
