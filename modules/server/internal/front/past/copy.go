package past

import (
	"context"
	"fmt"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/base/pace"
	"github.com/rungkv/rung/modules/server/internal/disk/space"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

// A copy is a store of its own, in which each key comes after one of these bytes.
const (
	// valueTag is for a key as it was at the copy's revision.
	valueTag byte = iota + 1
	// existedTag is for a key that has existed since [contents.since]. It has no value.
	existedTag
)

// spaceCheckBytes are copied between two looks at the disk.
const spaceCheckBytes = 16 << 20

func tagged(tag byte, key []byte) []byte { return append([]byte{tag}, key...) }

// keysCopy holds selected keys of the backup in a scratch backend.
type keysCopy struct {
	contents
	percent atomic.Int64
	cancel  context.CancelFunc

	// The fields after built are set before it is closed.
	built   chan struct{}
	err     error
	backend backend.Backend
	store   *mvcc.Store
}

func newCopy(c contents) *keysCopy {
	return &keysCopy{contents: c, built: make(chan struct{}), store: mvcc.New(published.New())}
}

func (k *keysCopy) start(ctx context.Context, from *Copies) {
	ctx, k.cancel = context.WithCancel(ctx)
	go func() {
		defer close(k.built)
		if k.err = k.build(ctx, from); k.err != nil && ctx.Err() == nil {
			from.cfg.Logger.Warn("could not read keys from the backup", "revision", k.revision, "error", k.err)
		}
	}()
}

// close ends a copy that was started, once the reads in progress have.
func (k *keysCopy) close() error {
	k.cancel()
	<-k.built
	k.store.Close()
	if k.backend == nil {
		return nil
	}
	return k.backend.Close()
}

// keeper says what a change adds to the copy: it deletes the key, puts it, or with the tag zero
// does nothing.
type keeper func(mvcc.Change) (tag byte, deleted bool)

// pass is one reading of the backup, through a point.
type pass struct {
	Point
	keep keeper
}

func (k *keysCopy) passes(ctx context.Context, from *Copies) (passes []pass, err error) {
	add := func(through int64, keep keeper) (point Point) {
		if err == nil {
			point, err = from.find(ctx, through)
			passes = append(passes, pass{point, keep})
		}
		return point
	}
	add(k.revision, func(c mvcc.Change) (byte, bool) { return valueTag, c.Deleted })
	if k.since == 0 {
		return passes, err
	}
	// The way to a later revision may start from a snapshot that has lost keys of an earlier one.
	add(k.since, func(c mvcc.Change) (byte, bool) { return existedTag, c.Deleted })
	for through := from.cfg.Keys.CompactRevision(); err == nil && through > k.since; {
		point := add(through, func(c mvcc.Change) (byte, bool) {
			if c.Revision > k.since {
				return existedTag, false
			}
			return 0, false
		})
		through = min(point.WholeAfter, through) - 1
	}
	return passes, err
}

func (k *keysCopy) build(ctx context.Context, from *Copies) (err error) {
	passes, err := k.passes(ctx, from)
	if err != nil {
		return err
	}
	// The selection may be any part of the backup, so the room for it is checked as it grows.
	if k.backend, err = from.cfg.Scratch.Open(0); err != nil {
		return err
	}
	to := importer{Importer: mvcc.NewImporter(k.backend), dir: from.cfg.Scratch.Dir}
	defer to.Abort()
	selected, pacer := selects(k.selection), pace.New(pace.Awaited, from.cfg.Keys.Busy)
	for i, p := range passes {
		progress := func(done, total int64) {
			k.percent.Store((100*int64(i) + min(99, 100*done/max(total, 1))) / int64(len(passes)))
		}
		err = p.History(ctx, progress, func(c mvcc.Change) error {
			pacer.Step()
			if tag, deleted := p.keep(c); tag != 0 && len(c.KV.GetKey()) > 0 && selected(c.KV.Key) {
				return to.add(tag, c.KV, deleted)
			}
			return ctx.Err()
		})
		if err != nil {
			return err
		}
	}
	if _, err := to.Finish(0, 0); err != nil {
		return err
	}
	return k.store.Load(k.backend)
}

// importer gives each change a revision of its own, since every pass begins anew.
type importer struct {
	*mvcc.Importer
	dir                      string
	revision, bytes, checked int64
}

func (im *importer) add(tag byte, kv *mvccpb.KeyValue, deleted bool) error {
	im.revision++
	kept := &mvccpb.KeyValue{Key: tagged(tag, kv.Key), Version: 1, CreateRevision: im.revision}
	if tag == valueTag {
		kept.Value, kept.Lease = kv.Value, kv.Lease
	}
	if im.bytes += int64(len(kept.Key) + len(kept.Value)); im.bytes-im.checked >= spaceCheckBytes {
		im.checked = im.bytes
		if free := space.Free(im.dir); free >= 0 && free < im.bytes+4*spaceCheckBytes {
			return fmt.Errorf("the keys take more than %d MiB, and only %d MiB are still free in %s; make room, or undo a longer prefix at a time", im.bytes>>20, free>>20, im.dir)
		}
	}
	return im.Add(mvcc.Change{Revision: im.revision, Deleted: deleted, KV: kept})
}

func (k *keysCopy) page(ctx context.Context, span mvcc.Span, withExistence bool) (keys []admin.Key, next []byte, err error) {
	within := mvcc.Span{Start: tagged(valueTag, span.Start), End: []byte{valueTag + 1}}
	if span.End != nil {
		within.End = tagged(valueTag, span.End)
	}
	kvs, next, err := k.store.Page(ctx, within, 0, func([]byte) bool { return true })
	if err != nil {
		return nil, nil, err
	}
	for _, kv := range kvs {
		key := admin.Key{Key: kv.Key[1:], Value: kv.Value, Lease: kv.Lease}
		if withExistence {
			if key.ExistedSince, err = k.store.ExistedSince(tagged(existedTag, key.Key), k.store.Revision()); err != nil {
				return nil, nil, err
			}
		}
		keys = append(keys, key)
	}
	if next != nil {
		next = next[1:]
	}
	return keys, next, nil
}
