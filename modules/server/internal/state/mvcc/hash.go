package mvcc

import (
	"context"
	"encoding/binary"
	"hash/crc32"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/layout"
)

// keptHashes is how many compactions' hashes the Hashes table holds.
const keptHashes = 10

// Hash is a checksum of the history that is retained from CompactRevision
// through Revision. Members that agree on both numbers must agree on Sum,
// whatever their engines, releases, compression and physical compaction.
type Hash struct {
	Sum             uint32
	Revision        int64
	CompactRevision int64
}

// HashKV hashes the history through req's revision, or all of it.
func (s *Store) HashKV(ctx context.Context, req *pb.HashKVRequest) (*pb.HashKVResponse, error) {
	v, err := s.acquire()
	if err != nil {
		return nil, err
	}
	defer v.release()
	revision, err := v.resolve(req.Revision)
	if err != nil {
		return nil, err
	}
	h, err := hashHistory(ctx, v.src, v.state, revision)
	if err != nil {
		return nil, err
	}
	return &pb.HashKVResponse{Header: v.header(), Hash: h.Sum, CompactRevision: h.CompactRevision, HashRevision: h.Revision}, nil
}

// CompactionHashes returns the recorded hashes, oldest first. Each is what
// HashKV gave for a compaction's revision right after that compaction.
func (s *Store) CompactionHashes() ([]Hash, error) {
	v, err := s.acquire()
	if err != nil {
		return nil, err
	}
	defer v.release()
	return readHashes(v.src)
}

func hashHistory(ctx context.Context, src backend.Reader, s state, through int64) (Hash, error) {
	h := Hash{Revision: through, CompactRevision: s.CompactRevision}
	table := crc32.MakeTable(crc32.Castagnoli)
	h.Sum = crc32.Checksum([]byte("history"), table) // so that an empty store's hash does not read as unset
	var buf []byte
	err := scanRetained(ctx, src, s, through, func(r *row) (err error) {
		buf = r.meta.append(appendLink(buf[:0], r.at))
		buf = append(appendInt(buf, int64(len(r.key))), r.key...)
		buf, err = r.appendValue(buf)
		h.Sum = crc32.Update(h.Sum, table, buf)
		return err
	})
	return h, err
}

func hashKey(revision int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(revision)) }

func readHashes(src backend.Reader) (hashes []Hash, err error) {
	c := src.Cursor(layout.Hashes, nil, nil)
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
		if err := w.batch.Delete(layout.Hashes, hashKey(hashes[0].Revision)); err != nil {
			return err
		}
	}
	return w.batch.Put(layout.Hashes, hashKey(h.Revision), binary.BigEndian.AppendUint32(nil, h.Sum))
}
