package raftlog

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/disk/copying"
)

const (
	// syncedName has the suffix of a segment, so that every release moves and removes
	// the file with the log. None reads it as a segment, since it is not a number.
	syncedName = "synced" + segmentSuffix
	syncedSize = 24

	// syncedLag is how long an end has been durable before it is recorded for copies.
	// A copy of a running member may read the file that much later than the segment.
	syncedLag = 250 * time.Millisecond
)

// syncedEnd is an offset up to which a segment is durable. Segments only grow, so
// it stays true whoever writes the log later.
type syncedEnd struct {
	sequence sequence
	salt     salt
	end      int64
}

func (s *segment) syncedEnd() *syncedEnd { return &syncedEnd{s.sequence, s.salt, s.end} }

// origin seeds a record's checksum, so that the record counts in only one place.
type origin uint32

// anywhere is the origin of a record that counts in copies too.
const anywhere origin = 0

// originOf tells the file in dir from its copies.
func originOf(dir string) (origin, error) {
	var inodes []byte
	for _, path := range []string{dir, filepath.Join(dir, syncedName)} {
		identity, err := copying.IdentityOf(path)
		if err != nil {
			return 0, err
		}
		inodes = order.AppendUint64(inodes, identity.Inode)
	}
	return origin(crc32.Checksum(inodes, castagnoli)), nil
}

func (e syncedEnd) encode(o origin) []byte {
	b := order.AppendUint64(make([]byte, 0, syncedSize), uint64(e.sequence))
	b = order.AppendUint32(order.AppendUint64(b, uint64(e.end)), uint32(e.salt))
	return order.AppendUint32(b, crc32.Update(uint32(o), castagnoli, b))
}

// decodeSynced returns the zero value for a record that is unwritten, torn or of
// another origin.
func decodeSynced(b []byte, o origin) syncedEnd {
	if len(b) < syncedSize || order.Uint32(b[20:]) != crc32.Update(uint32(o), castagnoli, b[:20]) {
		return syncedEnd{}
	}
	return syncedEnd{sequence(order.Uint64(b)), salt(order.Uint32(b[16:])), int64(order.Uint64(b[8:]))}
}

// checkSynced refuses a log that ends before what its directory records.
func checkSynced(dir string, newest scanned) error {
	b, err := os.ReadFile(filepath.Join(dir, syncedName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	here, err := originOf(dir)
	if err != nil {
		return err
	}
	exact, lagging := decodeSynced(b[min(len(b), syncedSize):], here), decodeSynced(b, anywhere)
	return cmp.Or(exact.check(dir, newest), lagging.check(dir, newest))
}

// check refuses a log whose newest segment ends before e.
func (e syncedEnd) check(dir string, newest scanned) error {
	switch {
	case e.sequence > newest.sequence:
		return corrupt(segmentPath(dir, e.sequence), errors.New("the file is missing, although it was synced"))
	case e.sequence == newest.sequence && e.salt == newest.salt && e.end > newest.end:
		return corrupt(segmentPath(dir, e.sequence), fmt.Errorf("it ends at offset %d, but was synced up to %d", newest.end, e.end))
	}
	return nil
}

// syncedFile records how far the log is durable. It needs no sync of its own, since
// any older content is true as well. For the same reason a failure to write it is
// ignored.
type syncedFile struct {
	file       host.File
	here       origin
	newest     atomic.Pointer[syncedEnd]
	moved      wake.Signal
	stop, done chan struct{}
}

func openSynced(files host.Files, dir string, at *syncedEnd) (*syncedFile, error) {
	file, err := host.OpenFile(files, filepath.Join(dir, syncedName), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	here, err := originOf(dir)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	f := &syncedFile{file: file, here: here, moved: wake.NewSignal(), stop: make(chan struct{}), done: make(chan struct{})}
	f.newest.Store(at)
	f.writeLagging(at)
	f.writeExact(at)
	go f.run()
	return f, nil
}

func (f *syncedFile) note(at *syncedEnd) {
	f.writeExact(at)
	f.newest.Store(at)
	f.moved.Raise()
}

func (f *syncedFile) writeExact(at *syncedEnd)   { _, _ = f.file.WriteAt(at.encode(f.here), syncedSize) }
func (f *syncedFile) writeLagging(at *syncedEnd) { _, _ = f.file.WriteAt(at.encode(anywhere), 0) }

func (f *syncedFile) run() {
	defer close(f.done)
	for {
		select {
		case <-f.moved:
		case <-f.stop:
			return
		}
		at := f.newest.Load()
		select {
		case <-time.After(syncedLag):
			f.writeLagging(at)
		case <-f.stop:
			return
		}
	}
}

func (f *syncedFile) close() {
	close(f.stop)
	<-f.done
	f.writeLagging(f.newest.Load())
	_ = f.file.Close()
}
