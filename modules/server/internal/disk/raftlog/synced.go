package raftlog

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

const (
	// syncedName has the suffix of a segment, so that every release moves and removes
	// the file with the log. None reads it as a segment, since it is not a number.
	syncedName = "synced" + segmentSuffix
	syncedSize = 24

	// syncedLag is how long an end has been durable before it is recorded. A copy of
	// a running member may read the file that much later than the newest segment.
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

func (e syncedEnd) encode() []byte {
	b := order.AppendUint64(nil, uint64(e.sequence))
	b = order.AppendUint32(order.AppendUint64(b, uint64(e.end)), uint32(e.salt))
	return order.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// decodeSynced returns the zero value for what a crash has left unwritten or torn.
func decodeSynced(b []byte) syncedEnd {
	if len(b) < syncedSize || order.Uint32(b[20:]) != crc32.Checksum(b[:20], castagnoli) {
		return syncedEnd{}
	}
	return syncedEnd{sequence(order.Uint64(b)), salt(order.Uint32(b[16:])), int64(order.Uint64(b[8:]))}
}

func readSynced(dir string) (syncedEnd, error) {
	b, err := os.ReadFile(filepath.Join(dir, syncedName))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return decodeSynced(b), err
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

// syncedFile records how far the log is durable, away from the path of a write. It
// needs no sync of its own: any older content is true as well. For the same reason
// a failure to write it is ignored.
type syncedFile struct {
	file       *os.File
	newest     atomic.Pointer[syncedEnd]
	moved      wake.Signal
	stop, done chan struct{}
}

func openSynced(dir string, at *syncedEnd) (*syncedFile, error) {
	file, err := os.OpenFile(filepath.Join(dir, syncedName), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	f := &syncedFile{file: file, moved: wake.NewSignal(), stop: make(chan struct{}), done: make(chan struct{})}
	f.newest.Store(at)
	f.write(at)
	go f.run()
	return f, nil
}

func (f *syncedFile) note(at *syncedEnd) {
	f.newest.Store(at)
	f.moved.Raise()
}

func (f *syncedFile) write(at *syncedEnd) { _, _ = f.file.WriteAt(at.encode(), 0) }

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
			f.write(at)
		case <-f.stop:
			return
		}
	}
}

func (f *syncedFile) close() {
	close(f.stop)
	<-f.done
	f.write(f.newest.Load())
	_ = f.file.Close()
}
