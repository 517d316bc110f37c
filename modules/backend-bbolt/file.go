package bbolt

import (
	"bytes"
	"errors"
	"math"
	"os"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/host"
)

const (
	// mapHeadroom is the least by which a file can grow while it is open.
	mapHeadroom = 64 << 30
	growthStep  = 1 << 20

	// How full a page is left when it splits: nearly full where rows only
	// arrive at the end, and with room to spare where they arrive anywhere.
	appendFill = 0.97
	insertFill = 0.6
)

// file is an open bbolt file. It closes when its last user releases it.
type file struct {
	db     *bolt.DB
	handle host.File // the database's own, which follows a rename
	users  atomic.Int32
	// auditor is nil if the file is read-only.
	auditor *auditor
	// free is that of the newest transaction. Only the one who writes uses it.
	free freePages
	// damage is the first failure of a read.
	damage atomic.Pointer[error]
}

// openFile opens a file of about the given size, with one user.
func openFile(files host.Files, path string, size int64, readOnly bool) (_ *file, err error) {
	f, flag := new(file), os.O_RDWR|os.O_CREATE
	if readOnly {
		flag = os.O_RDONLY
	}
	if f.handle, err = host.OpenFile(files, path, flag, 0o600); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			// bbolt has unlocked and closed the file, unless it panicked. Its memory map
			// would then keep the lock.
			_ = syscall.Flock(int(f.handle.OS().Fd()), syscall.LOCK_UN)
			_ = f.handle.Close()
		}
	}()
	defer catch(&err)
	// Reading past the end of a truncated file is a fault.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))

	mapSize := int(min(2*size+mapHeadroom, math.MaxInt/2))
	options := &bolt.Options{
		ReadOnly:        readOnly,
		Timeout:         100 * time.Millisecond,
		InitialMmapSize: mapSize,
		MaxSize:         mapSize - growthStep,
		FreelistType:    bolt.FreelistMapType,
		PreLoadFreelist: true,
		OpenFile:        func(string, int, os.FileMode) (*os.File, error) { return f.handle.OS(), nil },
	}
	open := func() (err error) {
		f.db, err = bolt.Open(path, 0o600, options)
		return err
	}
	info, err := f.handle.OS().Stat()
	switch {
	case err != nil:
	case info.Size() == 0: // bbolt writes and syncs the first pages
		err = f.handle.SyncWith(open)
	default:
		err = open()
	}
	if err != nil && f.db != nil {
		err = errors.Join(err, f.db.Close())
	}
	if err != nil {
		return nil, err
	}
	f.db.AllocSize = growthStep
	if f.auditor, err = f.auditBranches(); err == nil {
		f.free, err = f.readFreePages()
	}
	if err != nil {
		return nil, errors.Join(err, f.db.Close())
	}
	if readOnly {
		f.auditor = nil
	}
	f.users.Store(1)
	return f, nil
}

func (f *file) release() error {
	if f.users.Add(-1) > 0 {
		return nil
	}
	err := f.db.Close()
	_ = f.handle.Close() // bbolt has closed the file itself, and reported on that
	return err
}

// update commits and syncs a transaction.
func (f *file) update(change func(*bolt.Tx) error) error {
	return f.handle.SyncWith(func() error { return f.db.Update(change) })
}

// write applies rows, which are in order, in one synced transaction.
func (f *file) write(rows []backend.Row) (err error) {
	if len(rows) == 0 {
		return nil
	}
	defer catch(&err)
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	err = f.update(func(tx *bolt.Tx) error {
		for rest := rows; len(rest) > 0; {
			n := 1
			for n < len(rest) && rest[n].Table == rest[0].Table {
				n++
			}
			if err := f.writeTable(tx, rest[:n]); err != nil {
				return err
			}
			rest = rest[n:]
		}
		return nil
	})
	if err == nil {
		f.free, err = f.readFreePages()
	}
	return err
}

func (f *file) writeTable(tx *bolt.Tx, rows []backend.Row) error {
	bucket, err := tableBucket(tx, rows[0].Table)
	if err != nil {
		return err
	}
	sealed, sequence, err := sealRows(bucket, f.free, rows)
	if err != nil {
		return err
	}
	if err := f.auditor.checkAround(pageID(bucket.Root()), sealed); err != nil {
		return err
	}
	last, _ := bucket.Cursor().Last()
	appended, inserted := 0, 0
	for _, r := range sealed {
		switch {
		case r.Deleted:
			err = bucket.Delete(r.Key)
		case bytes.Compare(r.Key, last) > 0:
			appended++
			err = bucket.Put(r.Key, r.Value)
		default:
			inserted++
			err = bucket.Put(r.Key, r.Value)
		}
		if err != nil {
			return err
		}
	}
	bucket.FillPercent = insertFill
	if appended > inserted {
		bucket.FillPercent = appendFill
	}
	return bucket.SetSequence(sequence)
}
