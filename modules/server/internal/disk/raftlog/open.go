package raftlog

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/disk/copying"
)

// Options adjusts how a log is opened. The zero value is valid.
type Options struct {
	// ReadOnly opens an existing directory without changing a byte of it.
	// Writes return [ErrReadOnly].
	ReadOnly bool

	// OnSync, if set, is told each group's size, and how long it took to write and
	// sync. It must not call the log.
	OnSync func(bytes int, took time.Duration)

	// Files opens what the log writes. Nil means the machine's own.
	Files host.Files

	// Copies, if set, watches the directory and deletes its segments.
	Copies *copying.Watcher

	// Tests lower these to reach the disk and the next segment sooner.
	segmentSize, tailSize int64
}

// Open checks and opens the log in dir. Unless read-only, it creates dir and an
// empty log if there is none, and removes a torn tail.
func Open(dir string, opts Options) (*Log, error) {
	opts.segmentSize = cmp.Or(opts.segmentSize, defaultSegmentSize)
	opts.tailSize = cmp.Or(opts.tailSize, defaultTailSize)
	l := &Log{dir: dir, opts: opts, files: cmp.Or(opts.Copies, &copying.Watcher{Files: opts.Files}), unwatch: func() {}}
	if err := l.open(); err != nil {
		return nil, fmt.Errorf("open the Raft log: %w", explain(dir, err))
	}
	if opts.Copies != nil {
		l.unwatch = opts.Copies.Watch(dir)
	}
	return l, nil
}

func (l *Log) open() error {
	if !l.opts.ReadOnly {
		if err := os.MkdirAll(l.dir, 0o700); err != nil {
			return err
		}
	}
	found, err := listSegments(l.files, l.dir)
	if err != nil {
		return err
	}
	r := recovery{files: l.opts.Files, dir: l.dir}
	if err := r.replay(found); err != nil {
		return err
	}
	if len(found) > 0 {
		if err := checkSynced(l.dir, r.newest); err != nil {
			return err
		}
	}
	l.state = r.state
	l.stored, l.taken = l.last, l.last
	switch {
	case l.opts.ReadOnly:
		l.refusal = ErrReadOnly
		return nil
	case len(found) > 0:
		l.active, err = r.resume()
	default:
		if err = host.SyncDirs(l.opts.Files, filepath.Dir(filepath.Clean(l.dir))); err == nil {
			l.active, err = l.createSegment(1, 0)
		}
	}
	if err != nil {
		return err
	}
	if l.syncedFile, err = openSynced(l.opts.Files, l.dir, l.active.syncedEnd()); err != nil {
		return errors.Join(err, l.active.file.Close())
	}
	return nil
}

// recovery rebuilds a log's state from its segments.
type recovery struct {
	state
	files host.Files
	dir   string
	// newest is the segment last read, and before the one that it continues, if any.
	newest, before scanned
	groups         int
}

// scanned is what recovery has found in one segment. The zero value means none.
type scanned struct {
	header
	end    int64 // where its groups end
	sealed bool
}

// resume opens the newest segment for writing, and completes a change of segment
// that a crash interrupted.
func (r *recovery) resume() (*segment, error) {
	// This makes the segment's name durable, which must precede the seal.
	s, err := resumeSegment(r.files, r.dir, r.newest.header, r.newest.end)
	if err != nil || r.newest.end > headerSize || r.before.end == 0 {
		return s, err
	}
	if err := resealSegment(r.files, r.dir, r.before.header, r.before.end); err != nil {
		return nil, errors.Join(err, s.file.Close())
	}
	return s, nil
}

func (r *recovery) replay(found []sequence) error {
	var data []byte
	for i, seq := range found {
		var err error
		if data, err = readInto(data, segmentPath(r.dir, seq)); err != nil {
			return err
		}
		if err := r.replaySegment(seq, data); err != nil {
			return err
		}
		if i == len(found)-1 && r.groups == 0 && seq != 1 {
			return corrupt(r.dir, errors.New("its earlier segments are missing"))
		}
	}
	if r.newest.sealed {
		return corrupt(segmentPath(r.dir, r.newest.sequence+1), errors.New("the log's newest segment is missing"))
	}
	if held := r.extents.list; r.last > r.base && (len(held) == 0 || held[0].first != r.base+1) {
		return corrupt(r.dir, fmt.Errorf("the segment that holds index %d is missing", r.base+1))
	}
	return nil
}

func (r *recovery) replaySegment(seq sequence, data []byte) error {
	path := segmentPath(r.dir, seq)
	h, err := decodeHeader(data)
	switch {
	case err != nil:
		return corrupt(path, err)
	case h.sequence != seq:
		return corrupt(path, fmt.Errorf("it was written as segment %x", uint64(h.sequence)))
	case r.newest.end == 0 || seq != r.newest.sequence+1:
		// What precedes a gap is left over from an interrupted deletion, or
		// else the final check finds records missing.
		r.state, r.newest, r.groups = state{}, scanned{}, 0
	case h.previous != r.newest.end:
		return corrupt(segmentPath(r.dir, seq-1), fmt.Errorf("it ends at offset %d instead of %d", r.newest.end, h.previous))
	}
	r.before, r.newest = r.newest, scanned{header: h, end: headerSize}
	if err := r.replayGroups(data); err != nil {
		return corrupt(path, fmt.Errorf("at offset %d %w", r.newest.end, err))
	}
	if r.newest.end > headerSize && r.before.end > 0 && !r.before.sealed {
		return corrupt(segmentPath(r.dir, seq-1), errors.New("its seal is missing"))
	}
	return nil
}

// replayGroups reads the newest segment up to its seal, a tear or its end.
func (r *recovery) replayGroups(data []byte) error {
	var g group
	for s := &r.newest; s.end < int64(len(data)); {
		rest := data[s.end:]
		if s.sealed = isSeal(rest, s.salt, s.end); s.sealed {
			return nil
		}
		size, err := g.decode(rest, s.salt, s.end)
		if err != nil {
			if !errors.Is(err, errFields) && torn(rest, s.salt, s.end) {
				return nil
			}
			return err
		}
		r.apply(&g, span{s.sequence, s.salt, s.end, s.end + int64(size)})
		s.end += int64(size)
	}
	return nil
}

func (r *recovery) apply(g *group, at span) {
	if g.from > r.last+1 {
		// The records in between were cut, or were in a deleted segment.
		r.state = state{}
	}
	r.dropAfter(g.from - 1)
	for _, record := range g.records {
		r.terms.add(record)
	}
	if len(g.records) > 0 {
		r.extents.add(extent{at, g.from, g.last()})
	}
	r.hard, r.last = g.hard, g.last()
	r.dropThrough(g.base, g.baseTerm)
	r.groups++
}

// readInto reads a file, reusing buf.
func readInto(buf []byte, path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }() // nothing was written
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	size := int(info.Size())
	if size > cap(buf) {
		// Segments differ a little in size; leave room for the next.
		buf = slices.Grow([]byte(nil), size+size/8)
	}
	_, err = io.ReadFull(f, buf[:size])
	return buf[:size], err
}
