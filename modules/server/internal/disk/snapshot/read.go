package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/release"
)

var (
	// ErrDamaged means that a stream is cut short, altered or not a snapshot.
	ErrDamaged = errors.New("the snapshot stream is damaged")

	// ErrTooNew means that a stream's storage version is above the binary.
	ErrTooNew = errors.New("the snapshot is too new for this binary")
)

// A batch ends at whichever limit it reaches first.
const (
	batchRows  = 8192
	batchBytes = 2 << 20
)

// Reader is a stream whose header has been read and accepted.
type Reader struct {
	in      *chunkReader
	version version.Version
}

// Open reads a stream's header, and refuses a stream that a binary of the
// given release cannot read.
func Open(r io.Reader, binary version.Version) (*Reader, error) {
	in, err := newChunkReader(r)
	if err != nil {
		return nil, err
	}
	header, err := in.next()
	if err != nil && !in.ended {
		return nil, err
	}
	stamp, err := version.Parse(string(header))
	if err != nil {
		return nil, fmt.Errorf("%w: its header holds no version", ErrDamaged)
	}
	if binary.Less(stamp) {
		return nil, fmt.Errorf("%w: its storage version is %s and this binary is release %s. Run release %[2]s here, or downgrade the cluster with `rungctl downgrade %[4]s`",
			ErrTooNew, stamp, binary, release.Name(binary))
	}
	return &Reader{in: in, version: stamp}, nil
}

// Version returns the stream's storage version.
func (r *Reader) Version() version.Version { return r.version }

// CopyTo stores the rows in an empty backend, and syncs it. After an error the
// backend holds some of them, and the caller discards it.
//
// The first row, which is a member's progress, is stored last. So a backend
// that damage takes back to the middle of the copy does not pass for whole.
func (r *Reader) CopyTo(to backend.Backend, s *schema.Schema) error {
	rows := rowReader{in: r.in}
	for _, t := range s.Replicated(r.version) {
		rows.allowed[t.ID] = true
	}
	for !r.in.ended {
		b, err := to.Batch()
		if err != nil {
			return err
		}
		if err := rows.fill(b); err != nil {
			b.Discard()
			return err
		}
		if err := b.Commit(); err != nil {
			return err
		}
	}
	return to.Sync()
}

// rowReader decodes rows, and checks their order.
type rowReader struct {
	in      *chunkReader
	allowed [1 << 8]bool

	table                backend.Table
	key, previous, value []byte
	first                *heldRow
}

type heldRow struct {
	table      backend.Table
	key, value []byte
}

func (h *heldRow) put(b backend.Batch) error {
	if h == nil {
		return nil
	}
	return b.Put(h.table, h.key, h.value)
}

func (r *rowReader) fill(b backend.Batch) error {
	for rows, size := 0, 0; rows < batchRows && size < batchBytes; rows++ {
		table, err := r.in.ReadByte()
		if r.in.ended {
			return r.first.put(b)
		}
		if err != nil {
			return err
		}
		if err := r.read(backend.Table(table)); err != nil {
			if r.in.ended {
				return fmt.Errorf("%w: it ends inside a row", ErrDamaged)
			}
			return err
		}
		if r.first == nil {
			r.first = &heldRow{r.table, bytes.Clone(r.key), bytes.Clone(r.value)}
		} else if err := b.Put(r.table, r.key, r.value); err != nil {
			return err
		}
		size += len(r.key) + len(r.value)
	}
	return nil
}

func (r *rowReader) read(table backend.Table) error {
	if !r.allowed[table] {
		return fmt.Errorf("%w: its version has no replicated table %d", ErrDamaged, table)
	}
	keyLength, err := r.length(1, backend.MaxKeySize)
	if err != nil {
		return err
	}
	valueLength, err := r.length(0, math.MaxInt32)
	if err != nil {
		return err
	}
	r.previous, r.key = r.key, r.previous
	if r.key, err = r.in.appendNext(r.key[:0], keyLength); err != nil {
		return err
	}
	if table < r.table || table == r.table && bytes.Compare(r.key, r.previous) <= 0 {
		return fmt.Errorf("%w: row %x of table %d is out of order", ErrDamaged, r.key, table)
	}
	r.table = table
	r.value, err = r.in.appendNext(r.value[:0], valueLength)
	return err
}

func (r *rowReader) length(least, most uint64) (int, error) {
	var encoded [binary.MaxVarintLen32]byte
	for i := range encoded {
		var err error
		if encoded[i], err = r.in.ReadByte(); err != nil {
			return 0, err
		}
		if encoded[i] < 0x80 {
			break
		}
	}
	n, size := binary.Uvarint(encoded[:])
	if size <= 0 || n < least || n > most {
		return 0, fmt.Errorf("%w: a row has an impossible length", ErrDamaged)
	}
	return int(n), nil
}
