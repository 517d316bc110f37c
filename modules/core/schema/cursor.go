package schema

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/rungkv/rung/modules/core/backend"
)

const cursorKey = "cursor"

// cursor is how far a run has come. Its row is the run's identity, a zero
// byte, the three numbers in 8 big-endian bytes each, and the key.
type cursor struct {
	step             uint64
	scanned, changed uint64
	// next is the least key of the step's table that is still to do.
	next []byte
}

func (r Run) identity() []byte {
	return fmt.Appendf(nil, "%s>%s#%d\x00", r.Plan.From, r.Plan.To, r.Attempt)
}

// load returns the run's stored cursor. A cursor that another run left is
// ignored, so this run starts over, which is safe because steps are idempotent.
func (r Run) load(from backend.Reader) (cursor, error) {
	row, _, err := from.Get(r.Plan.cursors, []byte(cursorKey))
	if err != nil {
		return cursor{}, err
	}
	row, ours := bytes.CutPrefix(row, r.identity())
	if !ours || len(row) < 24 {
		return cursor{}, nil
	}
	c := cursor{
		step:    binary.BigEndian.Uint64(row),
		scanned: binary.BigEndian.Uint64(row[8:]),
		changed: binary.BigEndian.Uint64(row[16:]),
	}
	if c.step > uint64(len(r.Plan.Steps)) {
		return cursor{}, nil
	}
	if len(row) > 24 {
		c.next = row[24:]
	}
	return c, nil
}

func (r Run) store(b backend.Batch, c cursor) error {
	row := r.identity()
	for _, n := range []uint64{c.step, c.scanned, c.changed} {
		row = binary.BigEndian.AppendUint64(row, n)
	}
	return b.Put(r.Plan.cursors, []byte(cursorKey), append(row, c.next...))
}

// Forget deletes the stored cursor, so that the next run starts from the
// beginning whatever its attempt number.
func (s *Schema) Forget(b backend.Batch) error {
	return b.Delete(s.cursors, []byte(cursorKey))
}
