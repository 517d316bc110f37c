package mvcc

import (
	"context"
	"errors"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// cursorPageBytes of events are read at a time, or one revision if that is larger.
const cursorPageBytes = 1 << 20

// Cursor reads a store's revisions in order, each of them whole. It keeps no view
// open, and so does not keep a compaction from overtaking it.
type Cursor struct {
	store *Store
	next  int64
	// buffered holds events from the next revision on.
	buffered []Event
}

// Cursor returns a cursor whose first revision is from.
func (s *Store) Cursor(from int64) *Cursor { return &Cursor{store: s, next: from} }

// Next returns the revision that Take reads.
func (c *Cursor) Next() int64 { return c.next }

// Take returns the keys as the next revision left them, or nothing if the store has
// not reached it. The version of a deleted key is zero. The error for a revision
// that was compacted, or that a jump has skipped, is etcd's.
func (c *Cursor) Take(ctx context.Context) (changed []*mvccpb.KeyValue, err error) {
	err = c.Visit(ctx, func(kv *mvccpb.KeyValue) error {
		changed = append(changed, kv)
		return nil
	})
	return changed, err
}

// Visit is Take for one key at a time, and needs no memory for a large revision.
// After an error of visit's, the cursor is of no further use.
func (c *Cursor) Visit(ctx context.Context, visit func(*mvccpb.KeyValue) error) error {
	visited := false
	if len(c.buffered) == 0 {
		var later []Event
		page, err := c.store.Events(ctx, EventQuery{
			From: c.next, Bytes: cursorPageBytes, Select: func([]byte, int64) (wanted, previous bool) { return true, false },
			Visit: func(e Event) error {
				if e.Revision() == c.next {
					visited = true
					return visit(e.KeyValue())
				}
				if later = append(later, e); len(later) > eventPageRows {
					return errLargeRevision
				}
				return nil
			},
		})
		if errors.Is(err, errLargeRevision) {
			// The last revision is too large to buffer. It is dropped here, and gets a read of
			// its own.
			last := later[len(later)-1].Revision()
			later = slices.DeleteFunc(later, func(e Event) bool { return e.Revision() == last })
		} else if err != nil || c.next > page.Revision {
			return err
		}
		c.buffered = later
	}
	for ; len(c.buffered) > 0 && c.buffered[0].Revision() == c.next; c.buffered = c.buffered[1:] {
		if err := visit(c.buffered[0].KeyValue()); err != nil {
			return err
		}
		visited = true
	}
	if !visited {
		return rpctypes.ErrGRPCCompacted
	}
	c.next++
	return nil
}

var errLargeRevision = errors.New("the revision is too large to be read ahead")
