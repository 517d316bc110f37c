package mvcc

import (
	"bytes"
	"context"
	"hash/crc32"
	"math/bits"

	"github.com/rungkv/rung/modules/server/internal/base/pace"
)

// This file gives members the sums that they compare while they serve.

const (
	// pieceBytes is the size at which a [Piece] ends.
	pieceBytes = 1 << 20
	// pieceRowBytes is what a row adds to that size beside its key and value.
	pieceRowBytes = 128
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// sum is the same whatever the engine, the release and the compression.
func (it *item) sum() uint64 {
	const odd = 0x9e3779b97f4a7c15
	sum := uint64(crc32.Checksum(it.key, castagnoli))<<32 | uint64(crc32.Checksum(it.value, castagnoli))
	for _, n := range [...]int64{it.at.revision, int64(it.at.sub), it.version, it.created, it.lease} {
		sum = bits.RotateLeft64((sum^uint64(n))*odd, 29)
	}
	return sum
}

// addToChangeSum counts a change in [Writer.ChangeSum]. The Writer of an import has no
// store, and counts nothing.
func (w *Writer) addToChangeSum(it *item) {
	if w.store != nil {
		w.store.changeSum += it.sum()
	}
}

// ChangeSum adds up the changes that this process has made. An entry adds the
// same amount on every member.
func (w *Writer) ChangeSum() uint64 { return w.store.changeSum }

// Loads counts the times that the store's content has been replaced.
func (s *Store) Loads() uint64 { return s.current.Get().from.loads }

// Place names a change in the history.
type Place struct {
	Revision int64  `json:"revision"`
	Sub      uint32 `json:"sub"`
}

// Piece is the hash of a bounded part of the history or of the index. Members that
// agree on CompactRevision must agree on the rest.
type Piece struct {
	// CompactRevision is zero if no compaction has reached the piece.
	CompactRevision int64  `json:"compacted"`
	Sum             uint64 `json:"sum"`
	Bytes           int64  `json:"bytes"`
	// Next is where the following piece of the history begins.
	Next Place `json:"next"`
}

// HashPiece hashes the retained history from a place, through a revision or until
// it has read about 1 MiB. It gives way to writes.
func (s *Store) HashPiece(ctx context.Context, from Place, through int64) (p Piece, err error) {
	v, err := s.acquire()
	if err != nil {
		return Piece{}, err
	}
	defer v.release()
	p.Next = Place{Revision: through + 1}
	if from.Revision < v.CompactRevision {
		p.CompactRevision = v.CompactRevision
	}
	src := pace.New(pace.Housekeeping, s.Busy).View(v.open)
	kept := survivors{past: history{src: src}, revision: v.CompactRevision, known: map[string]link{}}
	defer kept.past.close(&err)
	var plain []byte
	err = scanHistory(ctx, src, link{from.Revision, from.Sub}, min(through, v.Revision), func(r *row) (more bool, err error) {
		if v.completed < v.CompactRevision && r.at.revision < v.CompactRevision {
			if survives, err := kept.includes(r); err != nil || !survives {
				return true, err
			}
		}
		if p.Bytes >= pieceBytes {
			p.Next = Place{r.at.revision, r.at.sub}
			return false, nil
		}
		plain, err = r.appendValue(plain[:0])
		p.Sum += (&item{meta: r.meta, key: r.key, value: plain}).sum()
		p.Bytes += int64(len(r.key) + r.size + pieceRowBytes)
		return true, err
	})
	return p, err
}

// HashKeys hashes what the index says of the keys at a revision, from one key until
// it has read about 1 MiB. Next is the following key, or nil after the last. If the
// revision is compacted, the piece says only that.
func (s *Store) HashKeys(ctx context.Context, from []byte, revision int64) (p Piece, next []byte, err error) {
	v, err := s.acquire()
	if err != nil {
		return Piece{}, nil, err
	}
	defer v.release()
	if revision < v.CompactRevision {
		return Piece{CompactRevision: v.CompactRevision}, nil, nil
	}
	paced := v.reader
	paced.src = pace.New(pace.Housekeeping, s.Busy).View(v.open)
	err = paced.scanFirst(ctx, Span{Start: from}, revision, pieceBytes/pieceRowBytes, func(key []byte, m meta) (bool, error) {
		if p.Bytes >= pieceBytes {
			next = bytes.Clone(key)
			return false, nil
		}
		p.Sum += (&item{meta: m, key: key}).sum()
		p.Bytes += int64(len(key) + pieceRowBytes)
		return true, nil
	})
	if err != nil {
		return p, nil, err
	}
	counted, err := paced.countBuckets(ctx, Span{from, next}, revision)
	p.Sum += uint64(counted)
	return p, next, err
}
