package etcddir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/boltfile"
)

const lockedReads = 10

// database is what the small buckets of etcd's database say.
type database struct {
	bytes            int64
	storage, cluster version.Version
	// downgraded says that the cluster has begun a downgrade at some time.
	downgraded bool
	applied    uint64
	// hasTerm is false in etcd 3.4, which does not store the term.
	hasTerm bool
	// locked says that etcd is running on it.
	locked bool
}

// readDatabases reads the database that etcd would start with. That is a snapshot from the
// leader, if etcd was killed before it had put the snapshot in place.
func (d Dir) readDatabases() (database, error) {
	db, err := readDatabase(d.DatabasePath())
	if err != nil || db.locked {
		return db, err
	}
	entries, err := os.ReadDir(d.inMember(snapName))
	for _, e := range entries {
		hex, received := strings.CutSuffix(e.Name(), ".snap.db")
		if index, malformed := strconv.ParseUint(hex, 16, 64); received && malformed == nil && index > db.applied {
			if db, err = readDatabase(d.inMember(snapName, e.Name())); err != nil {
				break
			}
		}
	}
	return db, err
}

func readDatabase(path string) (database, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return database{}, fmt.Errorf("%w: %s is missing", ErrDamaged, path)
	} else if err != nil {
		return database{}, err
	}
	defer func() { _ = f.Close() }() // nothing was written
	info, err := f.Stat()
	if err != nil {
		return database{}, err
	}
	// bbolt holds the exclusive lock while it is open.
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_SH|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return readLocked(f, info.Size())
	} else if err != nil {
		return database{}, fmt.Errorf("lock %s: %w", path, err)
	}
	// Closing is not enough while a child that is being started holds a copy of the descriptor.
	defer func() { _ = syscall.Flock(int(f.Fd()), syscall.LOCK_UN) }()
	return decodeDatabase(f, info.Size(), fmt.Errorf("%w: %s", ErrDamaged, path))
}

// readLocked tries again if etcd has used a page anew, since the meta page that named it was read.
func readLocked(f *os.File, size int64) (database, error) {
	for range lockedReads {
		if db, err := decodeDatabase(f, size, ErrDamaged); err == nil {
			db.locked = true
			return db, nil
		}
	}
	return database{bytes: size}, ErrInUse
}

func decodeDatabase(r io.ReaderAt, size int64, damaged error) (database, error) {
	db := database{bytes: size}
	file, err := boltfile.Open(r, size, damaged)
	if err != nil {
		return db, err
	}
	w := file.Walk()
	buckets, err := w.Buckets()
	for _, name := range []string{"meta", "cluster"} {
		if bucket, found := buckets[name]; found && err == nil {
			err = w.Rows(bucket, func(key, value []byte) error { return db.note(name+"/"+string(key), value) })
		}
	}
	return db, err
}

func (db *database) note(row string, value []byte) (err error) {
	switch row {
	case "meta/storageVersion":
		db.storage, err = parseSeries(value)
	case "cluster/clusterVersion":
		db.cluster, err = parseSeries(value)
	case "cluster/downgrade":
		db.downgraded = true
	case "meta/term":
		db.hasTerm = true
	case "meta/consistent_index":
		if len(value) != 8 {
			return fmt.Errorf("%w: its applied index is %.16x", ErrDamaged, value)
		}
		db.applied = binary.BigEndian.Uint64(value)
	}
	return err
}
