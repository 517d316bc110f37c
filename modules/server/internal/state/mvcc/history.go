package mvcc

import (
	"bytes"
	"cmp"
	"context"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/layout"
)

// cancelCheckRows is how many rows a scan reads between looks at its context.
const cancelCheckRows = 1024

// history reads scattered History rows through one cursor, which it opens on
// first use. A row is valid until the next read.
type history struct {
	src    backend.Reader
	cursor backend.Cursor
	// at is the row under the cursor, if any.
	at  link
	key [linkSize]byte
}

// close releases the cursor. A failure of the engine replaces *err, since it
// explains a row that seemed to be missing.
func (h *history) close(err *error) {
	if h.cursor != nil {
		closeCursor(h.cursor, err)
		h.cursor, h.at = nil, link{}
	}
}

func closeCursor(c backend.Cursor, err *error) { *err = cmp.Or(c.Close(), *err) }

func (h *history) find(at link) (r row, found bool, err error) {
	if h.cursor == nil {
		h.cursor = h.src.Cursor(layout.History, nil, nil)
	}
	key := at.appendKey(h.key[:0])
	if h.at.revision != 0 && (at == link{h.at.revision, h.at.sub + 1} || at == link{h.at.revision + 1, 0}) {
		found = h.cursor.Next() && bytes.Equal(h.cursor.Key(), key)
	}
	if !found && (!h.cursor.Seek(key) || !bytes.Equal(h.cursor.Key(), key)) {
		h.at = link{}
		return row{}, false, nil
	}
	h.at = at
	r, err = parseRow(at, h.cursor.Value())
	return r, true, err
}

func (h *history) row(at link) (row, error) {
	r, found, err := h.find(at)
	if err == nil && !found {
		err = missingRow(at)
	}
	return r, err
}

func missingRow(at link) error { return corruptf("history row %v is missing", at) }

// firstAfter returns a key's oldest change above revision, given any one of
// its changes above revision. It reads only rows above revision, which
// compaction has not touched, and O(log² n) of the key's n rows.
func (h *history) firstAfter(from link, revision int64) (row, error) {
	for {
		r, err := h.row(from)
		if err != nil || r.prev.revision <= revision {
			return r, err
		}
		next := r.prev
		if r.skip.revision > revision {
			next = r.skip
		}
		if next.compare(from) >= 0 {
			return row{}, corruptf("history row %v links forward to %v", from, next)
		}
		from = next
	}
}

// linkAt returns the row that held a key's value at revision, given the key's
// newest change. It is zero if the key did not exist.
func (h *history) linkAt(newest meta, revision int64) (link, error) {
	if newest.at.revision <= revision {
		if !newest.live() {
			return link{}, nil
		}
		return newest.at, nil
	}
	r, err := h.firstAfter(newest.at, revision)
	if err != nil || !r.replaces() {
		return link{}, err
	}
	return r.prev, nil
}

// metaAt describes a key as it was at revision, given its newest change.
func (h *history) metaAt(newest meta, revision int64) (meta, error) {
	if newest.at.revision <= revision {
		return newest, nil
	}
	at, err := h.linkAt(newest, revision)
	if err != nil || at == (link{}) {
		return meta{}, err
	}
	r, err := h.row(at)
	return r.meta, err
}

// existedAt is a cheaper metaAt for when only existence matters.
func (h *history) existedAt(newest meta, revision int64) (bool, error) {
	if newest.live() && newest.created <= revision {
		return true, nil
	}
	at, err := h.linkAt(newest, revision)
	return at != link{}, err
}

// readItem reads one History row, with its value.
func readItem(src backend.Reader, at link) (item, error) {
	value, found, err := src.Get(layout.History, at.key())
	if err != nil {
		return item{}, err
	}
	if !found {
		return item{}, missingRow(at)
	}
	r, err := parseRow(at, value)
	if err != nil {
		return item{}, err
	}
	if r.flags&flagCompressed != 0 {
		return r.item()
	}
	return item{meta: r.meta, key: r.key, value: r.payload}, nil
}

// scanHistory visits the rows from a link through a revision, until visit
// returns false. A row is valid only during its visit.
func scanHistory(ctx context.Context, src backend.Reader, from link, through int64, visit func(*row) (bool, error)) (err error) {
	if from.revision > through {
		return nil
	}
	c := src.Cursor(layout.History, from.key(), link{revision: through + 1}.key())
	defer closeCursor(c, &err)
	var r row
	for n := 1; c.Next(); n++ {
		if n%cancelCheckRows == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		at, err := parseLink(c.Key())
		if err != nil {
			return err
		}
		if r, err = parseRow(at, c.Value()); err != nil {
			return err
		}
		if more, err := visit(&r); err != nil || !more {
			return err
		}
	}
	return nil
}
