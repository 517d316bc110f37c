package timeline

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
)

// FileBytes is the size of records at which a segment or a part ends.
const FileBytes = 16 << 20

// maxFound keeps an origin within a header's size.
const maxFound = 1000

// ErrOverwrites means that a store cannot keep two writers apart.
var ErrOverwrites = errors.New("the store ignores conditional writes (If-None-Match), so two members could damage the backup, and nothing is uploaded; use a store that honours them")

func (b Backup) create(ctx context.Context, h Header, body *Records) (Header, error) {
	compressed, err := body.compress()
	if err != nil {
		return Header{}, err
	}
	file, err := b.Keys.seal(&h, compressed)
	if err != nil {
		return Header{}, err
	}
	h.size = int64(len(file))
	return h, b.Store.Create(ctx, h.Name, file)
}

// Begin adds a timeline to those that were found. The error is [objectstore.ErrExists] if
// another writer has just done so.
func (b Backup) Begin(ctx context.Context, found []Timeline, origin Origin, at Position) (Timeline, error) {
	n := Number(1)
	origin.Found = map[Number]Sequence{}
	for _, t := range found[max(0, len(found)-maxFound):] {
		origin.Found[t.Number], n = t.Last, t.Number+1
	}
	h, err := b.create(ctx, Header{Name: n.origin(), Timeline: n, ID: rand.Text(), Position: at, Origin: origin}, new(Records))
	return Timeline{Number: n, Start: h}, err
}

// Probe finds out whether the store refuses to replace a file. It tries that on a timeline's
// origin, with the same bytes, so it does no harm.
func (b Backup) Probe(ctx context.Context, n Number) error {
	file, err := b.fetch(ctx, n.origin(), maxHeadBytes)
	if err != nil {
		return err
	}
	switch err := b.Store.Create(ctx, n.origin(), file); {
	case err == nil:
		return ErrOverwrites
	case errors.Is(err, objectstore.ErrExists):
		return nil
	default:
		return err
	}
}

// next returns the header of a file that belongs after h.
func (h Header) next(name string, s Sequence) Header {
	return Header{Name: name, Timeline: h.Timeline, ID: h.ID, Sequence: s, Previous: h.digest}
}

// Append adds a segment after another, or after the origin, and counts its bytes. The error is
// [objectstore.ErrExists] if another writer has done so.
func (b Backup) Append(ctx context.Context, after Header, end Position, check Check, body *Records) (Header, error) {
	h := after.next(after.Timeline.segment(after.Sequence+1), after.Sequence+1)
	h.Position, h.Check = end, check
	h.Bytes = after.Bytes + int64(body.Len())
	return b.create(ctx, h, body)
}

// AddPart adds a part, counted from 1, of the snapshot at a segment's end. Only that segment's
// writer takes the snapshot, so a part that exists is from an earlier try of this call.
func (b Backup) AddPart(ctx context.Context, segment Header, part uint64, body *Records) error {
	_, err := b.create(ctx, segment.next(segment.Timeline.part(segment.Sequence, part), segment.Sequence), body)
	return ignoreExists(err)
}

// FinishSnapshot makes a snapshot of the parts.
func (b Backup) FinishSnapshot(ctx context.Context, segment Header, parts Snapshot) (Header, error) {
	h := segment.next(segment.Timeline.snapshot(segment.Sequence), segment.Sequence)
	h.Position, h.Snapshot = segment.Position, parts
	// A later leader may have taken them for left over.
	if _, err := b.listParts(ctx, h); err != nil {
		return Header{}, err
	}
	h, err := b.create(ctx, h, new(Records))
	return h, ignoreExists(err)
}

func ignoreExists(err error) error {
	if errors.Is(err, objectstore.ErrExists) {
		return nil
	}
	return err
}
