package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"unicode/utf8"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/boltfile"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// Progress is told, often, how many of a pass's bytes are done.
type Progress func(done, total int64)

// Options adjusts how a backup is opened.
type Options struct {
	// SkipHashCheck accepts a file whose hash is wrong or missing, such as the
	// database in an etcd data directory.
	SkipHashCheck bool
	// Progress, if not nil, follows the hashing.
	Progress Progress
}

// Reader is a backup whose hash and stamp have been accepted.
type Reader struct {
	file    *boltfile.File
	buckets map[string]boltfile.Bucket
	digest  [sha256.Size]byte
	// stamp is zero in the files of etcd 3.5 and earlier.
	stamp version.Version
	// compacted is the compaction revision that etcd finds in the file. If the file has
	// gaps, that is the end of the last gap, and the history is in fact whole from the
	// revision finished on.
	compacted, finished int64
	gaps                []mvcc.Gap
	// fromEtcd says that etcd has had the file, and may have carried that compaction out.
	fromEtcd bool
}

// Open checks a backup's hash and stamp. Its rows are checked as they are read.
func Open(ctx context.Context, file io.ReaderAt, size int64, opts Options) (*Reader, error) {
	r := new(Reader)
	size, err := r.checkHash(ctx, file, size, opts)
	if err != nil {
		return nil, err
	}
	if err := r.load(ctx, file, size); err != nil {
		return nil, err
	}
	r.dropStaleGaps()
	return r, nil
}

// load finds the buckets, and reads the stamp.
func (r *Reader) load(ctx context.Context, file io.ReaderAt, size int64) (err error) {
	if r.file, err = boltfile.Open(file, size, ErrDamaged); err != nil {
		return err
	}
	w := r.file.Walk()
	if r.buckets, err = w.Buckets(); err != nil {
		return err
	}
	if _, found := r.buckets[metaBucket]; !found {
		return damagedf("it is a bbolt database, but not etcd's: it has no bucket %q", metaBucket)
	}
	return r.rows(ctx, w, metaBucket, r.readMeta)
}

func (r *Reader) dropStaleGaps() {
	if r.fromEtcd || len(r.gaps) == 0 || r.gaps[len(r.gaps)-1].End != r.compacted {
		r.gaps = nil
	}
}

// HasGaps reports whether the backup holds history from before a gap in its revisions.
func (r *Reader) HasGaps() bool { return len(r.gaps) > 0 }

// Digest returns the SHA-256 of the database, whatever hash the file claims.
func (r *Reader) Digest() [sha256.Size]byte { return r.digest }

// checkHash returns the size of the database without the hash. A database is a
// whole number of pages, which is how the hash is known to be there.
func (r *Reader) checkHash(ctx context.Context, file io.ReaderAt, size int64, opts Options) (int64, error) {
	var claimed []byte
	if size%boltfile.MinPageSize == sha256.Size {
		size -= sha256.Size
		claimed = make([]byte, sha256.Size)
		if _, err := io.ReadFull(io.NewSectionReader(file, size, sha256.Size), claimed); err != nil {
			return 0, err
		}
	} else if !opts.SkipHashCheck {
		return 0, damagedf("it does not end in a hash, so it is cut short or is no backup. " +
			"If it was copied from the data directory of a stopped etcd, pass --skip-hash-check")
	}
	sum, buffer := sha256.New(), make([]byte, min(blobSize, size))
	for done := int64(0); done < size; {
		piece := buffer[:min(blobSize, size-done)]
		if _, err := io.ReadFull(io.NewSectionReader(file, done, size-done), piece); err != nil {
			return 0, err
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		_, _ = sum.Write(piece)
		if done += int64(len(piece)); opts.Progress != nil {
			opts.Progress(done, size)
		}
	}
	if sum.Sum(r.digest[:0]); !opts.SkipHashCheck && !bytes.Equal(claimed, r.digest[:]) {
		return 0, damagedf("its SHA-256 is %x, and it should be %x. Copy it again, or use another backup", r.digest, claimed)
	}
	return size, nil
}

// rows visits a bucket. Any bucket but meta may be missing.
func (r *Reader) rows(ctx context.Context, w *boltfile.Walk, name string, visit func(key, value []byte) error) error {
	b, found := r.buckets[name]
	if !found {
		return nil
	}
	return w.Rows(b, func(key, value []byte) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return visit(key, value)
	})
}

func (r *Reader) readMeta(key, value []byte) error {
	switch string(key) {
	case scheduledCompactionKey, finishedCompactionKey:
		at, err := decodeRevision(value)
		if r.compacted = max(r.compacted, at.main); string(key) == finishedCompactionKey {
			r.finished = at.main
		}
		return err
	case consistentIndexKey:
		r.fromEtcd = true
	case gapsKey:
		var err error
		r.gaps, err = decodeGaps(value)
		return err
	case storageVersionKey:
		stamp, err := version.Parse(string(value))
		if err != nil {
			return damagedf("its storage version is %.32q", value)
		}
		if r.stamp = stamp; newestLayout.Less(stamp) && stamp.Series() != newestLayout.Series() {
			return fmt.Errorf("%w: its storage version is %s, and Rung reads up to %s. Downgrade the etcd cluster to %s and back it up again",
				ErrTooNew, stamp, newestLayout, newestLayout.Series())
		}
	}
	return nil
}

// history visits every change, and returns the revision of the store.
func (r *Reader) history(ctx context.Context, w *boltfile.Walk, visit func(mvcc.Change) error) (int64, error) {
	last := revision{main: 1, sub: -1}
	err := r.rows(ctx, w, keyBucket, func(key, value []byte) error {
		at, err := decodeRevision(key)
		if err != nil {
			return err
		}
		if at.main < last.main || at.main == last.main && at.sub <= last.sub || at.sub > math.MaxUint32 {
			return damagedf("revision %d_%d is repeated or out of range", at.main, at.sub)
		}
		// An empty row stands for a revision with no change, as after a bump.
		if last = at; len(value) == 0 {
			return nil
		}
		kv := new(mvccpb.KeyValue)
		if err := proto.Unmarshal(value, kv); err != nil || len(kv.Key) == 0 ||
			!at.deleted && (kv.ModRevision != at.main || kv.Version < 1 || kv.CreateRevision < 1 || kv.CreateRevision > at.main) {
			return damagedf("the row of revision %d_%d is not a key at that revision", at.main, at.sub)
		}
		return visit(mvcc.Change{Revision: at.main, Sub: at.sub, Deleted: at.deleted, KV: kv})
	})
	return max(last.main, r.compacted), err
}

func (r *Reader) leases(ctx context.Context, w *boltfile.Walk, visit func(lease.Record) error) error {
	return r.rows(ctx, w, leaseBucket, func(key, value []byte) error {
		id, ttl, err := decodeLease(key, value)
		if err != nil {
			return err
		}
		if id == 0 || ttl < 0 || ttl > lease.MaxTTL {
			return damagedf("lease %x has a TTL of %d seconds", id, ttl)
		}
		return visit(lease.Record{ID: id, TTL: ttl})
	})
}

func (r *Reader) auth(ctx context.Context, w *boltfile.Walk) (state auth.State, err error) {
	err = r.rows(ctx, w, authBucket, func(key, value []byte) error {
		switch name := string(key); {
		case name == authEnabledKey && len(value) == 1 && value[0] <= 1:
			state.Enabled = value[0] == 1
		case name == authRevisionKey && len(value) == 8:
			state.Revision = binary.BigEndian.Uint64(value)
		case name == authEnabledKey, name == authRevisionKey:
			return damagedf("%s is %.16x", key, value)
		}
		return nil
	})
	if err != nil {
		return state, err
	}
	err = r.rows(ctx, w, userBucket, func(key, value []byte) error {
		user := new(authpb.User)
		state.Users = append(state.Users, user)
		return decodeNamed("user", key, value, user)
	})
	if err != nil {
		return state, err
	}
	err = r.rows(ctx, w, roleBucket, func(key, value []byte) error {
		role := new(authpb.Role)
		state.Roles = append(state.Roles, role)
		return decodeNamed("role", key, value, role)
	})
	return state, err
}

type named interface {
	proto.Message
	GetName() []byte
}

// decodeNamed drops unknown fields, which would otherwise be stored undeclared.
func decodeNamed(kind string, key, value []byte, into named) error {
	err := proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(value, into)
	if err != nil || !bytes.Equal(into.GetName(), key) || !utf8.Valid(key) {
		return damagedf("%s %.100q cannot be decoded", kind, key)
	}
	return nil
}
