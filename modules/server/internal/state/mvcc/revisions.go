package mvcc

import (
	"context"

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
	if len(c.buffered) == 0 {
		page, err := c.store.Events(ctx, EventQuery{
			From: c.next, Bytes: cursorPageBytes, Select: func([]byte, int64) (wanted, previous bool) { return true, false },
		})
		if err != nil || c.next > page.Revision {
			return nil, err
		}
		c.buffered = page.Events
	}
	for ; len(c.buffered) > 0 && c.buffered[0].Revision() == c.next; c.buffered = c.buffered[1:] {
		changed = append(changed, c.buffered[0].KeyValue())
	}
	if len(changed) == 0 {
		return nil, rpctypes.ErrGRPCCompacted
	}
	c.next++
	return changed, nil
}
