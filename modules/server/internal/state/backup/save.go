package backup

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	// blobSize is the size of one message of the Snapshot RPC.
	blobSize = 256 << 10

	// A transaction or a batch ends when it holds this many bytes, counting
	// rowOverhead for each row.
	batchBytes  = 4 << 20
	rowOverhead = 128
)

// File is a finished backup, waiting to be sent. It has no name, so its space
// is freed when it is closed or the process ends.
type File struct {
	file *os.File
	size int64
}

// Save writes a backup of one view to a temporary file in dir. The view may be
// closed as soon as it returns, however slow the client is.
func Save(ctx context.Context, view backend.Reader, dir string) (*File, error) {
	file, err := os.CreateTemp(dir, "backup-*")
	if err != nil {
		return nil, fmt.Errorf("write a backup: %w", err)
	}
	size, err := build(ctx, view, file.Name())
	if err = errors.Join(err, os.Remove(file.Name())); err != nil {
		return nil, errors.Join(fmt.Errorf("write a backup in %s: %w", dir, err), file.Close())
	}
	return &File{file: file, size: size}, nil
}

// Send passes the backup on as the Snapshot RPC does: the database in pieces,
// and then its hash. It sets no header, and may be called again.
func (f *File) Send(send func(*etcdserverpb.SnapshotResponse) error) error {
	sum := sha256.New()
	for sent := int64(0); sent < f.size; {
		// gRPC may still hold the previous blob, so none is used twice.
		blob := make([]byte, min(blobSize, f.size-sent))
		if _, err := io.ReadFull(io.NewSectionReader(f.file, sent, f.size-sent), blob); err != nil {
			return fmt.Errorf("read a backup back: %w", err)
		}
		sent += int64(len(blob))
		_, _ = sum.Write(blob)
		if err := send(&etcdserverpb.SnapshotResponse{RemainingBytes: uint64(f.size - sent), Blob: blob, Version: writtenLayout.String()}); err != nil {
			return err
		}
	}
	return send(&etcdserverpb.SnapshotResponse{Blob: sum.Sum(nil), Version: writtenLayout.String()})
}

// Close frees the file.
func (f *File) Close() error { return f.file.Close() }

func build(ctx context.Context, view backend.Reader, path string) (size int64, err error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true, NoStatistics: true, InitialMmapSize: 1 << 28})
	if err != nil {
		return 0, err
	}
	w := &boltWriter{db: db}
	defer func() { err = errors.Join(err, w.close()) }()
	if err := w.begin(); err != nil {
		return 0, err
	}
	for _, name := range allBuckets {
		if _, err := w.tx.CreateBucket([]byte(name)); err != nil {
			return 0, err
		}
	}
	if err := saveMeta(w, view); err != nil {
		return 0, err
	}
	if err := saveAuth(w, view); err != nil {
		return 0, err
	}
	err = lease.Export(view, func(l lease.Record) error {
		key, value := encodeLease(l.ID, l.TTL)
		return w.put(leaseBucket, key, value)
	})
	if err != nil {
		return 0, err
	}
	err = mvcc.Export(ctx, view, func(c mvcc.Change) error {
		return w.putMessage(keyBucket, revision{main: c.Revision, sub: c.Sub, deleted: c.Deleted}.encode(), c.KV)
	})
	if err != nil {
		return 0, err
	}
	if err := w.commit(); err != nil {
		return 0, err
	}
	return w.tx.Size(), ctx.Err()
}

func saveMeta(w *boltWriter, view backend.Reader) error {
	store, err := mvcc.ReadSummary(view)
	if err != nil {
		return err
	}
	if store.CompactRevision > 0 {
		for _, key := range []string{scheduledCompactionKey, finishedCompactionKey} {
			if err := w.put(metaBucket, []byte(key), revision{main: store.CompactRevision}.encode()); err != nil {
				return err
			}
		}
	}
	return w.put(metaBucket, []byte(storageVersionKey), []byte(writtenLayout.String()))
}

func saveAuth(w *boltWriter, view backend.Reader) error {
	state, err := auth.Export(view)
	if err != nil {
		return err
	}
	for _, user := range state.Users {
		if err := w.putMessage(userBucket, user.Name, user); err != nil {
			return fmt.Errorf("user %.100q: %w", user.Name, err)
		}
	}
	for _, role := range state.Roles {
		if err := w.putMessage(roleBucket, role.Name, role); err != nil {
			return fmt.Errorf("role %.100q: %w", role.Name, err)
		}
	}
	enabled := []byte{0}
	if state.Enabled {
		enabled[0] = 1
	}
	if err := w.put(authBucket, []byte(authEnabledKey), enabled); err != nil {
		return err
	}
	return w.put(authBucket, []byte(authRevisionKey), binary.BigEndian.AppendUint64(nil, state.Revision))
}
