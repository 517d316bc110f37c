package pebble

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/semaphore"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/backend/writeback"
)

const (
	// format is pinned: Open raises a directory to it for good, so a higher one
	// would lock out every earlier release of Rung.
	format = pebble.FormatValueSeparation

	// memoryBudget covers the block cache and a batch that is being flushed. Without cgo
	// both are on the Go heap, where the collector's headroom doubles them.
	memoryBudget = 48 << 20

	// loadSize is the memory at which the batches are loaded.
	loadSize = 16 << 20
	// memtableSize is small, since Pebble takes a larger batch as it is, already sorted.
	memtableSize = 256 << 10
	fileSize     = 8 << 20
)

// Driver opens Pebble backends.
type Driver struct{}

// Name returns "pebble".
func (Driver) Name() backend.Name { return "pebble" }

// Open implements [backend.Driver].
func (Driver) Open(dir string, opts backend.Options) (backend.Backend, error) {
	names, err := vfs.Default.List(dir)
	if err != nil {
		return nil, fmt.Errorf("open the pebble backend: %w", err)
	}
	var files vfs.FS = hostFS{FS: vfs.Default, files: opts.Files, readOnly: opts.ReadOnly}
	if opts.ReadOnly && !created(names) {
		// Pebble cannot read a database that it has not created.
		files, opts.ReadOnly = vfs.NewMem(), false
	}
	s, err := open(files, dir, opts)
	if err != nil {
		return nil, err
	}
	return writeback.New(s, loadSize)
}

// explainOpen reports every failure as damage, except a system error other than
// a missing file. Pebble marks only some damage as such.
func explainOpen(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok && errno != syscall.ENOENT {
		return explainFull(err)
	}
	return fmt.Errorf("its files are corrupt or incomplete; replace this member or restore a backup: %w", err)
}

func open(files vfs.FS, dir string, opts backend.Options) (*store, error) {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	pace := &compactionPace{pacer: opts.Pacer}
	var opened atomic.Bool
	if opts.Copies != nil {
		files = copiedFS{FS: files, copies: opts.Copies, opened: &opened}
	}
	health := newHealth(dir, opts.Logger)
	s := &store{dir: dir, pace: pace, files: stoppableFS{FS: tableFS{failStopFS{files, health}, pace}, opened: &opened}, health: health, defragmenting: semaphore.NewWeighted(1)}
	s.deleted.due = make(chan struct{}, 1)
	s.room.compacted, s.compacted = make(chan struct{}, 1), make(chan struct{}, 1)
	names, _ := files.List(dir) // Pebble lists it too, and reports a failure
	o := &pebble.Options{
		FS:                 &s.files,
		ReadOnly:           opts.ReadOnly,
		ErrorIfNotExists:   created(names), // or it would start anew, and delete the tables
		FormatMajorVersion: format,
		DisableWAL:         true,
		Logger:             logger{opts.Logger},
		EventListener:      s.health.listener(),

		CacheSize:                   memoryBudget,
		MemTableSize:                memtableSize,
		MemTableStopWritesThreshold: 3,
		L0CompactionThreshold:       8,
		L0StopWritesThreshold:       math.MaxInt32, // see room
		MaxManifestFileSize:         1 << 20,       // Open reads all of it
	}
	for level := range o.Levels {
		o.Levels[level] = pebble.LevelOptions{
			// The server compresses the values that gain from it.
			Compression:  func() *sstable.CompressionProfile { return sstable.NoCompression },
			FilterPolicy: bloom.FilterPolicy(10),
			// Each block costs a system call to read.
			BlockSize:      16 << 10,
			IndexBlockSize: 32 << 10,
		}
		o.TargetFileSizes[level] = fileSize
	}
	o.EventListener.FlushEnd = func(pebble.FlushInfo) { s.flushEnded() }
	o.EventListener.CompactionBegin = func(pebble.CompactionInfo) { pace.compactionBegan() }
	o.EventListener.CompactionEnd = func(pebble.CompactionInfo) { pace.compactionEnded(); raise(s.room.compacted); raise(s.compacted) }
	// With no write-ahead log, an ingestion that is queued as a memtable is not durable.
	o.Experimental.DisableIngestAsFlushable = func() bool { return true }
	o.Experimental.SpanPolicyFunc = splitByTable
	s.options = o.Clone()
	s.options.EnsureDefaults()
	var err error
	s.db, err = openDB(dir, o)
	opened.Store(true)
	switch failure := health.err(); {
	case failure != nil && err == nil:
		return nil, errors.Join(failure, s.db.Close())
	case failure != nil:
		return nil, failure
	case err != nil:
		return nil, fmt.Errorf("open the pebble backend in %s: %w", dir, explainOpen(err))
	}
	var background sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	s.stopBackground = func() { stop(); background.Wait() }
	if !opts.ReadOnly {
		background.Go(func() { s.compactDeletedRanges(ctx) })
		background.Go(func() { s.refreshAfterCompactions(ctx) })
	}
	return s, nil
}

// openDB opens the database. Files that break one of Pebble's invariants are an error.
func openDB(dir string, o *pebble.Options) (db *pebble.DB, err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case brokenInvariant:
			err = cause
		default:
			panic(cause)
		}
	}()
	return pebble.Open(dir, o)
}

// splitByTable keeps each file within one table. Otherwise every flush would
// span all the tables and be merged with all of them; this way the files of a
// table that only grows at its end overlap nothing, and are never rewritten.
func splitByTable(first []byte) (pebble.SpanPolicy, []byte, error) {
	if len(first) == 0 {
		return pebble.SpanPolicy{}, tableEnd(nil, 0), nil
	}
	return pebble.SpanPolicy{}, tableEnd(nil, backend.Table(first[0])), nil
}
