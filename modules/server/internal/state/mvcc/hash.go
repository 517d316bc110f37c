package mvcc

import (
	"context"
	"encoding/binary"
	"hash/crc32"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/base/pace"
	"github.com/rungkv/rung/modules/server/internal/base/timing"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// maxWaitingHashes is how many calls of HashKV may wait for their turn.
const maxWaitingHashes = 64

// keptHashes is how many compactions' hashes the Hashes table holds.
const keptHashes = 10

// hashBlockBytes is how much is summed at a time. CRC-32C is several times faster on
// a block than on its rows one by one.
const hashBlockBytes = 16 << 10

// Hash is a checksum of the history that is retained from CompactRevision
// through Revision. Members that agree on both numbers must agree on Sum,
// whatever their engines, releases, compression and physical compaction.
type Hash struct {
	Sum             uint32
	Revision        int64
	CompactRevision int64
}

// HashKV hashes the history through req's revision, or all of it. Calls run one
// at a time, and give way to writes.
//
// As in etcd, compacting at a revision does not change the answer for that revision
// until the store is next loaded. The answer then names the previous compaction.
func (s *Store) HashKV(ctx context.Context, req *pb.HashKVRequest) (*pb.HashKVResponse, error) {
	var header *pb.ResponseHeader
	h, err := s.hash(ctx, req.Revision, func(v *view, paced backend.Reader) (Hash, error) {
		header = v.header()
		if v.formerCompaction != 0 && req.Revision > 0 && req.Revision == v.CompactRevision {
			return v.hashBeforeCompaction(ctx, paced)
		}
		return v.hashRetained(ctx, paced, req.Revision)
	})
	if err != nil {
		return nil, err
	}
	return &pb.HashKVResponse{Header: header, Hash: h.Sum, CompactRevision: h.CompactRevision, HashRevision: h.Revision}, nil
}

// HashRetained hashes the history that can be read now, through a revision. Members
// compare this one, since a restart does not change it.
func (s *Store) HashRetained(ctx context.Context, revision int64) (Hash, error) {
	return s.hash(ctx, revision, func(v *view, paced backend.Reader) (Hash, error) { return v.hashRetained(ctx, paced, revision) })
}

func (s *Store) hash(ctx context.Context, revision int64, of func(v *view, paced backend.Reader) (Hash, error)) (Hash, error) {
	if err := s.hashing.Acquire(ctx, 1); err != nil {
		return Hash{}, err
	}
	defer s.hashing.Release(1)
	duration := s.metrics.hash
	if revision > 0 {
		duration = s.metrics.hashAt
	}
	defer duration.Since(timing.Now())
	v, err := s.acquire()
	if err != nil {
		return Hash{}, err
	}
	defer v.release()
	return of(v, pace.New(pace.Awaited, s.Busy).View(v.open))
}

func (v *view) hashRetained(ctx context.Context, src backend.Reader, requested int64) (Hash, error) {
	revision, err := v.resolve(requested)
	if err != nil {
		return Hash{}, err
	}
	return hashHistory(ctx, src, v.state, revision)
}

// hashBeforeCompaction returns the hash through the compaction revision, as it was before
// that compaction. v.formerCompaction must be set. If the compactor has not recorded the
// hash, it has not removed a row from this view either.
func (v *view) hashBeforeCompaction(ctx context.Context, src backend.Reader) (Hash, error) {
	switch h := v.from.beforeCompaction.Load(); {
	case h == nil || h.Revision < v.CompactRevision:
	case h.Revision == v.CompactRevision:
		return *h, nil
	default:
		return Hash{}, rpctypes.ErrGRPCCompacted // since the view was taken
	}
	before := v.state
	before.CompactRevision = v.formerCompaction
	return hashHistory(ctx, src, before, v.CompactRevision)
}

// CompactionHashes returns the recorded hashes, oldest first. Each is what
// [Store.HashRetained] gave for a compaction's revision right after that compaction.
func (s *Store) CompactionHashes() ([]Hash, error) {
	v, err := s.acquire()
	if err != nil {
		return nil, err
	}
	defer v.release()
	return readHashes(v.src)
}

// ReadHash is [Store.HashRetained] of all the history that src holds.
func ReadHash(ctx context.Context, src backend.Reader) (Hash, error) {
	s, err := readState(src)
	if err != nil {
		return Hash{}, err
	}
	return hashHistory(ctx, src, s, s.Revision)
}

func hashHistory(ctx context.Context, src backend.Reader, s state, through int64) (Hash, error) {
	h := Hash{Revision: through, CompactRevision: s.CompactRevision}
	h.Sum = crc32.Checksum([]byte("history"), castagnoli) // so that an empty store's hash does not read as unset
	var buf []byte
	err := scanRetained(ctx, src, s, through, func(r *row) (err error) {
		buf = r.meta.append(appendLink(buf, r.at))
		buf = append(appendInt(buf, int64(len(r.key))), r.key...)
		if buf, err = r.appendValue(buf); len(buf) >= hashBlockBytes {
			h.Sum, buf = crc32.Update(h.Sum, castagnoli, buf), buf[:0]
		}
		return err
	})
	h.Sum = crc32.Update(h.Sum, castagnoli, buf)
	return h, err
}

func hashKey(revision int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(revision)) }

func readHashes(src backend.Reader) (hashes []Hash, err error) {
	c := src.Cursor(tables.Hashes, nil, nil)
	defer closeCursor(c, &err)
	for c.Next() {
		if len(c.Key()) != 8 || len(c.Value()) != 4 {
			return nil, corruptf("compaction hash %x is malformed", c.Key())
		}
		revision := int64(binary.BigEndian.Uint64(c.Key()))
		hashes = append(hashes, Hash{binary.BigEndian.Uint32(c.Value()), revision, revision})
	}
	return hashes, nil
}

func (w *Writer) recordHash(h Hash) error {
	hashes, err := readHashes(w.batch)
	if err != nil {
		return err
	}
	for ; len(hashes) >= keptHashes; hashes = hashes[1:] {
		if err := w.batch.Delete(tables.Hashes, hashKey(hashes[0].Revision)); err != nil {
			return err
		}
	}
	return w.batch.Put(tables.Hashes, hashKey(h.Revision), binary.BigEndian.AppendUint32(nil, h.Sum))
}
