package backup

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"io"
)

// Restored is the database that etcdutl has made of a backup, before etcd has run on it. Its
// digest covers only what a restore reads, because etcdutl writes other pages for each member.
type Restored struct {
	*Reader
	// Bumped says that etcdutl was given --bump-revision and --mark-compacted.
	Bumped bool
	// Rows and RowBytes measure the keys' history, the leases, the users and the roles.
	Rows, RowBytes int64
}

// OpenRestored is [Open] for such a database, which has no hash. It reads every row.
func OpenRestored(ctx context.Context, file io.ReaderAt, size int64) (Restored, error) {
	r := Restored{Reader: new(Reader)}
	if err := r.load(ctx, file, size); err != nil {
		return Restored{}, err
	}
	// etcdutl has added the applied index, so only the cluster version shows that etcd once had the file.
	w := r.file.Walk()
	r.fromEtcd = false
	err := r.rows(ctx, w, clusterBucket, func(_, _ []byte) error {
		r.fromEtcd = true
		return nil
	})
	if err != nil {
		return Restored{}, err
	}
	r.dropStaleGaps()

	sum := sha256.New()
	add := func(key, value []byte) {
		sizes := binary.BigEndian.AppendUint64(nil, uint64(len(key))<<32|uint64(len(value)))
		for _, part := range [][]byte{sizes, key, value} {
			_, _ = sum.Write(part) // it cannot fail
		}
	}
	add(revision{main: r.compacted}.encode(), encodeGaps(r.gaps))
	// A bump is an empty row at a compaction that has yet to be carried out.
	bump := string(revision{main: r.compacted}.encode())
	for _, name := range []string{keyBucket, leaseBucket, authBucket, userBucket, roleBucket} {
		add(nil, []byte(name))
		err := r.rows(ctx, w, name, func(key, value []byte) error {
			add(key, value)
			r.Rows, r.RowBytes = r.Rows+1, r.RowBytes+int64(len(key)+len(value))
			if name == keyBucket {
				r.Bumped = len(value) == 0 && string(key) == bump && r.finished < r.compacted
			}
			return nil
		})
		if err != nil {
			return Restored{}, err
		}
	}
	sum.Sum(r.digest[:0])
	return r, nil
}
