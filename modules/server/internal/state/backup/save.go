package backup

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/boltfile"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// Backup is a view whose backup has been measured. The view must stay open while it is used.
type Backup struct {
	view  backend.Reader
	store mvcc.Summary
	// gaps are those that no compaction has passed.
	gaps  []mvcc.Gap
	auth  auth.State
	shape boltShape
}

// Measure reads a view once, which gives the size that a backup's first bytes state.
func Measure(ctx context.Context, view backend.Reader) (_ *Backup, err error) {
	switch moving, err := move.Read(view); {
	case err != nil:
		return nil, err
	case moving.Phase.Active() && !moving.Whole:
		return nil, errPartialCopy
	}
	b := &Backup{view: view}
	if b.store, err = mvcc.ReadSummary(view); err != nil {
		return nil, err
	}
	if b.gaps, err = mvcc.ReadGaps(view); err != nil {
		return nil, err
	}
	b.gaps = slices.DeleteFunc(b.gaps, func(g mvcc.Gap) bool { return g.End <= b.store.CompactRevision })
	if b.auth, err = auth.Export(view); err != nil {
		return nil, err
	}
	b.shape, err = b.writeBuckets(ctx, newBoltWriter(nil))
	return b, err
}

// Write reads the view again, and writes the database. It returns the hash that must follow.
func (b *Backup) Write(ctx context.Context, out io.Writer) (hash []byte, err error) {
	sum := sha256.New()
	out = io.MultiWriter(out, sum)
	if _, err := out.Write(b.shape.head()); err != nil {
		return nil, err
	}
	written, err := b.writeBuckets(ctx, newBoltWriter(out))
	if err == nil && written != b.shape {
		err = fmt.Errorf("the backend's view changed while it was read: it gave %+v, and then %+v", b.shape, written)
	}
	return sum.Sum(nil), err
}

func (b *Backup) writeBuckets(ctx context.Context, w *boltWriter) (boltShape, error) {
	roots := make([]uint64, len(allBuckets))
	for i, name := range allBuckets {
		t := w.newTree(0)
		err := b.fill(ctx, name, t)
		if err == nil {
			roots[i], err = t.finish()
		}
		if err != nil {
			return boltShape{}, err
		}
	}
	top := w.newTree(boltfile.BucketElement)
	for i, name := range allBuckets {
		header := native.AppendUint64(native.AppendUint64(nil, roots[i]), 0)
		if err := top.put([]byte(name), header); err != nil {
			return boltShape{}, err
		}
	}
	root, err := top.finish()
	if err != nil {
		return boltShape{}, err
	}
	return boltShape{pages: w.pages, root: root}, ctx.Err()
}

// fill puts the rows of a bucket, if it has any.
func (b *Backup) fill(ctx context.Context, bucket string, t *tree) error {
	switch bucket {
	case metaBucket:
		return b.fillMeta(t)
	case authBucket:
		return b.fillAuth(t)
	case userBucket:
		return putNamed(t, "user", b.auth.Users)
	case roleBucket:
		return putNamed(t, "role", b.auth.Roles)
	case leaseBucket:
		return lease.Export(b.view, func(l lease.Record) error { return t.put(encodeLease(l.ID, l.TTL)) })
	case keyBucket:
		return b.fillKeys(ctx, t)
	}
	return nil
}

func (b *Backup) fillKeys(ctx context.Context, t *tree) error {
	values := mvcc.WithValues
	if t.out == nil {
		values = mvcc.WithValueSizes
	}
	var key []byte
	last := int64(1)
	err := mvcc.Scan(ctx, b.view, values, func(c mvcc.Change) error {
		key, last = revision{main: c.Revision, sub: c.Sub, deleted: c.Deleted}.append(key[:0]), c.Revision
		return t.putMessage(key, c.KV)
	})
	if err != nil || last >= b.store.Revision {
		return err
	}
	// etcdutl takes the last row for the revision, and counts a bump from there. As a
	// deletion, this one adds no key.
	return t.put(revision{main: b.store.Revision, deleted: true}.encode(), nil)
}

// fillMeta puts its rows in the order of their keys. A reader that knows no gaps finds
// a compaction to carry out at the end of the last.
func (b *Backup) fillMeta(t *tree) error {
	scheduled := b.store.CompactRevision
	if scheduled > 0 {
		if err := t.put([]byte(finishedCompactionKey), revision{main: scheduled}.encode()); err != nil {
			return err
		}
	}
	if len(b.gaps) > 0 {
		scheduled = b.gaps[len(b.gaps)-1].End
		if err := t.put([]byte(gapsKey), encodeGaps(b.gaps)); err != nil {
			return err
		}
	}
	if scheduled > 0 {
		if err := t.put([]byte(scheduledCompactionKey), revision{main: scheduled}.encode()); err != nil {
			return err
		}
	}
	return t.put([]byte(storageVersionKey), []byte(writtenLayout.String()))
}

func (b *Backup) fillAuth(t *tree) error {
	enabled := []byte{0}
	if b.auth.Enabled {
		enabled[0] = 1
	}
	if err := t.put([]byte(authEnabledKey), enabled); err != nil {
		return err
	}
	return t.put([]byte(authRevisionKey), binary.BigEndian.AppendUint64(nil, b.auth.Revision))
}

// putNamed writes users or roles. It fails with advice for a name that is too long, since
// released builds accept such names.
func putNamed[M named](t *tree, kind string, all []M) error {
	for _, m := range all {
		if name := m.GetName(); len(name) > MaxNameBytes {
			return fmt.Errorf("the name of %s %.100q has %d bytes, and a backup holds at most %d: delete it with `etcdctl %[1]s delete`",
				kind, name, len(name), MaxNameBytes)
		}
		if err := t.putMessage(m.GetName(), m); err != nil {
			return err
		}
	}
	return nil
}
