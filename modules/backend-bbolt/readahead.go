package bbolt

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// A move of up to nearBytes forward in the file continues a run.
	nearBytes = 64 << 10
	// A run of minRunBytes is read ahead by four times its length, up to
	// maxReadAhead.
	minRunBytes  = 32 << 10
	maxReadAhead = 1 << 20
)

// readAhead asks the kernel for the pages in front of a cursor that moves through
// the file in order. bbolt turns the kernel's own read-ahead off, so a scan of
// pages that are not cached would wait for the disk at each one.
type readAhead struct {
	// mapped is the address of the file's first byte.
	mapped uintptr
	size   int64

	last, run int64
	// from and to bound what was asked for last.
	from, to int64
}

// note is told of each key that the cursor reaches.
func (r *readAhead) note(key []byte) {
	at := unsafe.Pointer(unsafe.SliceData(key))
	offset := int64(uintptr(at) - r.mapped)
	if r.advance(offset) {
		_ = unix.Madvise(unsafe.Slice((*byte)(unsafe.Add(at, r.from-offset)), r.to-r.from), unix.MADV_WILLNEED) // only advice
	}
}

// advance reports whether a move to offset has chosen new bytes to ask for.
func (r *readAhead) advance(offset int64) bool {
	if offset < 0 || offset >= r.size {
		return false // the key is not in the map
	}
	if moved := offset - r.last; moved >= 0 && moved <= nearBytes {
		r.run = min(r.run+moved, maxReadAhead)
	} else {
		r.run /= 2
	}
	r.last = offset
	if r.run < minRunBytes || offset >= r.from && offset < r.to {
		return false
	}
	r.from = offset - offset%int64(os.Getpagesize())
	r.to = min(r.from+min(4*r.run, maxReadAhead), r.size)
	return true
}
