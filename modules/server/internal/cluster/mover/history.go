package mover

import (
	"bytes"
	"context"
	"fmt"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// everyKey, as both ends of a range, stands for all keys.
var everyKey = []byte{0}

// history reads this member's revisions in order.
type history struct {
	store *mvcc.Store
	// next is the revision that take returns, and buffered holds those from it on.
	next     int64
	buffered []mvcc.Event
}

// take returns the keys as the next revision left them, or nothing if the store
// has not reached it.
func (h *history) take(ctx context.Context) (changed []*mvccpb.KeyValue, err error) {
	if len(h.buffered) == 0 {
		page, err := h.store.Events(ctx, mvcc.EventQuery{
			From: h.next, Bytes: commandBytes, Select: func([]byte, int64) (wanted, previous bool) { return true, false },
		})
		switch {
		case err != nil || h.next > page.Revision:
			return nil, err
		case h.next < page.CompactRevision:
			return nil, rpctypes.ErrGRPCCompacted
		}
		h.buffered = page.Events
	}
	for ; len(h.buffered) > 0 && h.buffered[0].Revision() == h.next; h.buffered = h.buffered[1:] {
		changed = append(changed, h.buffered[0].KeyValue())
	}
	if len(changed) > 0 {
		h.next++
	}
	return changed, nil
}

func sameKey(a, b *mvccpb.KeyValue) bool {
	return bytes.Equal(a.GetKey(), b.GetKey()) && bytes.Equal(a.GetValue(), b.GetValue()) && a.GetLease() == b.GetLease() &&
		a.GetVersion() == b.GetVersion() && a.GetCreateRevision() == b.GetCreateRevision() && a.GetModRevision() == b.GetModRevision()
}

// describe leaves out the value, which may be a secret.
func describe(kv *mvccpb.KeyValue) string {
	if kv == nil {
		return "no further key"
	}
	return fmt.Sprintf("key %.100q (modified at revision %d, version %d, %d bytes)", kv.Key, kv.ModRevision, kv.Version, len(kv.Value))
}
