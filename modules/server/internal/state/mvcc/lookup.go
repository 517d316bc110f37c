package mvcc

import (
	"context"
	"slices"
)

// lookup is the search for what a key was at some revision.
type lookup struct {
	// meta is the answer, once next is zero. It is not live if there was no key.
	meta
	// next is the History row to read.
	next link
	// existed says that the key is known to have existed. If next is set too,
	// that row is the answer.
	existed bool
}

func (l *lookup) pending() bool { return l.next != link{} }

// lookupAt starts the search, and takes it as far as the head alone allows.
func (h *head) lookupAt(revision int64) lookup {
	switch {
	case h.at.revision <= revision:
		return lookup{meta: h.meta, existed: h.live()}
	case h.created > revision && uint64(h.version) == h.depth:
		return lookup{} // the creation is the key's first change
	}
	oldest, m, depth := h.at, h.meta, h.depth
	for f := (fields{rest: h.recent.bytes()}); f.earlier(&m); oldest, depth = m.at, depth-1 {
		if m.at.revision <= revision {
			return lookup{meta: m, existed: m.live()}
		}
	}
	switch {
	case depth == 1:
		return lookup{} // the key's first change is later
	case h.version > 1 && h.depth%2 == 1 && h.skip().revision <= revision:
		return lookup{next: h.skip(), existed: true} // at an odd depth, skip is prev
	}
	for _, earlier := range h.trail {
		if earlier.revision > revision && earlier.compare(oldest) < 0 {
			return lookup{next: earlier}
		}
	}
	return lookup{next: oldest}
}

// step reads the row that l needs next.
func (h *history) step(l *lookup, revision int64) error {
	r, err := h.row(l.next)
	switch {
	case err != nil:
	case l.existed:
		*l = lookup{meta: r.meta, existed: r.live()}
	case r.prev.revision > revision:
		l.next, err = r.earlier(revision)
	case r.replaces():
		l.next, l.existed = r.prev, true
	default:
		l.next = link{}
	}
	return err
}

// linkAt returns the row that held a key's value at revision, given the key's
// head. It is zero if the key did not exist.
func (h *history) linkAt(newest *head, revision int64) (link, error) {
	l := newest.lookupAt(revision)
	for l.pending() && !l.existed {
		if err := h.step(&l, revision); err != nil {
			return link{}, err
		}
	}
	if l.existed && !l.pending() {
		return l.at, nil
	}
	return l.next, nil
}

// pendingLookup has a copy of its lookup's next link, so that a sort reads
// nothing else.
type pendingLookup struct {
	*lookup
	order link
}

// stepAll advances lookups for as long as unfinished reports true. Each round
// reads one row for each of them, in History's order, so that neighbouring rows
// share the engine's work.
func (h *history) stepAll(ctx context.Context, lookups []pendingLookup, revision int64, unfinished func(*lookup) bool) error {
	for len(lookups) > 0 {
		slices.SortFunc(lookups, func(a, b pendingLookup) int { return a.order.compare(b.order) })
		left := lookups[:0]
		for n, l := range lookups {
			if n%cancelCheckRows == 0 && ctx.Err() != nil {
				return ctx.Err()
			}
			if err := h.step(l.lookup, revision); err != nil {
				return err
			}
			if unfinished(l.lookup) {
				left = append(left, pendingLookup{l.lookup, l.next})
			}
		}
		lookups = left
	}
	return nil
}
