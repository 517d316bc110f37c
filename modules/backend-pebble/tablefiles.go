package pebble

import (
	"bufio"
	"errors"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rungkv/rung/modules/core/backend"
)

const (
	// tableBuffer replaces Pebble's two system calls for each block.
	tableBuffer = 256 << 10

	// compactionWrites is Pebble's name for the output of a compaction.
	compactionWrites vfs.DiskWriteCategory = "pebble-compaction"

	// Compactions stop giving way once they have had no break of compactionBreak for
	// pacedFlushes flushes. They would otherwise fall behind, and writes would stall.
	compactionBreak = 100 * time.Millisecond
	pacedFlushes    = 3
)

func isTable(name string, category vfs.DiskWriteCategory) bool {
	return category == ingestWrites || filepath.Ext(name) == ".sst"
}

// tableFS writes table files in large pieces, and paces those of compactions.
type tableFS struct {
	vfs.FS
	pace *compactionPace
}

func (f tableFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := f.FS.Create(name, category)
	if err != nil || !isTable(name, category) {
		return file, err
	}
	table := &tableFile{File: file, buffer: bufio.NewWriterSize(file, tableBuffer)}
	if category == compactionWrites {
		table.pace = f.pace
	}
	return table, nil
}

// tableFile is written from front to back, and not read until it is closed.
type tableFile struct {
	vfs.File
	buffer *bufio.Writer
	// pace is nil for a flush.
	pace *compactionPace
}

func (f *tableFile) Write(p []byte) (int, error) {
	if f.pace != nil {
		f.pace.step()
	}
	return f.buffer.Write(p)
}

func (f *tableFile) Sync() error     { return f.afterFlush(f.File.Sync) }
func (f *tableFile) SyncData() error { return f.afterFlush(f.File.SyncData) }
func (f *tableFile) Close() error    { return errors.Join(f.buffer.Flush(), f.File.Close()) }

func (f *tableFile) SyncTo(length int64) (fullSync bool, err error) {
	if err := f.buffer.Flush(); err != nil {
		return false, err
	}
	return f.File.SyncTo(length)
}

func (f *tableFile) afterFlush(sync func() error) error {
	if err := f.buffer.Flush(); err != nil {
		return err
	}
	return sync()
}

// compactionPace makes compactions give way to clients while they keep up.
type compactionPace struct {
	// pacer may be nil.
	pacer backend.Pacer
	// flushes counts those since compactions last had a break.
	flushes atomic.Int64
	// ended is when the last compaction ended.
	ended atomic.Pointer[time.Time]
}

func (p *compactionPace) flushEnded()      { p.flushes.Add(1) }
func (p *compactionPace) compactionEnded() { p.ended.Store(new(time.Now())) }

func (p *compactionPace) compactionBegan() {
	if ended := p.ended.Load(); ended == nil || time.Since(*ended) >= compactionBreak {
		p.flushes.Store(0)
	}
}

func (p *compactionPace) step() {
	if p.pacer != nil && p.flushes.Load() < pacedFlushes {
		p.pacer.Step()
	}
}
