package backend

import (
	"context"
	"errors"
	"log/slog"

	"github.com/rungkv/rung/modules/core/host"
)

// MaxKeySize is the length of the longest key that every engine accepts.
const MaxKeySize = 4096

// ErrKeySize is returned by [Batch.Put] for a key that is empty or longer
// than [MaxKeySize]. The batch stays usable.
var ErrKeySize = errors.New("backend: key is empty or too long")

// Name identifies an engine on the command line and in a data directory.
type Name string

// Table names an independent key space. Every table exists and starts empty.
type Table uint8

// Driver opens one kind of engine.
type Driver interface {
	// Name is constant for the life of the engine's file format.
	Name() Name

	// Open opens the backend in dir, an existing directory that belongs to
	// the engine. An empty directory gives an empty backend, also to a
	// read-only open, which leaves it empty. A closed backend's directory may be
	// renamed.
	Open(dir string, opts Options) (Backend, error)
}

// Options adjusts how a backend is opened. The zero value is valid.
type Options struct {
	// ReadOnly opens existing data without changing a byte of it. Batch,
	// Sync and Defragment must not be called. It succeeds wherever a writable
	// open would, as after a crash in the very first one.
	ReadOnly bool

	// Logger receives the engine's messages. Nil discards them.
	Logger *slog.Logger

	// Pacer slows long background work, such as a defragmentation. Nil lets it
	// run at full speed.
	Pacer Pacer

	// Copies tells of programs, such as cp, that copy the directory while the
	// backend is open. Nil means that none is known.
	Copies Copies

	// Files opens what the engine writes, syncs or locks: see [host.OpenFile].
	// Nil means the machine's own. An engine that ignores it works, but cannot be
	// simulated.
	Files host.Files
}

// Copies lets an engine keep a copy of its files from failing.
type Copies interface {
	// Remove deletes a file whose name will not be used again, once no copy
	// can be about to open it. After a crash the file may still be there.
	Remove(path string) error

	// Reading reports whether a file has been opened since [Driver.Open]
	// returned, and is still open.
	Reading(path string) bool
}

// Pacer makes background work give way to clients. It is an interface, and not
// a function, so that [Options] can be compared.
type Pacer interface {
	// Step is called between the steps of the work, with no lock held that a
	// read or a commit needs. It may sleep.
	Step()
}

// Backend is an open engine. Its methods are safe for concurrent use.
type Backend interface {
	// View returns the state left by the last committed batch. It is called
	// after nearly every commit and must be cheap.
	View() (View, error)

	// Batch starts a group of writes.
	Batch() (Batch, error)

	// Sync returns once every batch committed before the call is durable.
	// Commits continue meanwhile.
	Sync() error

	// Size reports the space that the engine takes on disk.
	Size() Size

	// Defragment returns unused space to the file system. Views, old and new,
	// keep working, and so do commits.
	Defragment(ctx context.Context) error

	// Close makes everything durable and releases the files.
	Close() error
}

// Loader is a further ability of a [Backend]. The server holds writes in memory, and
// passes them on many at a time: through Load if there is one, or else as one [Batch]
// and a Sync.
type Loader interface {
	// Load commits rows as one batch would, and returns once they are durable. They are
	// sorted by table and key, and no two are for the same. No Batch is open meanwhile.
	// Load must not keep or modify their bytes.
	Load(rows []Row) error
}

// Row is one write of a [Loader]. Its key has a valid size.
type Row struct {
	Key, Value []byte
	Table      Table
	// Deleted removes the key, which may be absent.
	Deleted bool
}

// Size is an engine's footprint in bytes.
type Size struct {
	// Allocated is the size of its files.
	Allocated int64
	// InUse estimates what Defragment would leave.
	InUse int64
}

// Reader reads tables.
type Reader interface {
	// Get returns a copy of key's value, which the caller owns. A value may
	// be empty.
	Get(t Table, key []byte) (value []byte, found bool, err error)

	// Cursor iterates over the keys in [lower, upper). A nil bound is open.
	// The bounds must stay unmodified until the cursor is closed.
	Cursor(t Table, lower, upper []byte) Cursor
}

// View is an unchanging state of the backend. Many goroutines may read it at
// once.
type View interface {
	Reader
	Close() error
}

// Batch is a group of writes that reads its own changes. One goroutine uses
// it, and ends it with exactly one call of Commit or Discard.
type Batch interface {
	Reader

	// Put sets key. It copies both slices.
	Put(t Table, key, value []byte) error

	// Delete removes key if it is present.
	Delete(t Table, key []byte) error

	// Commit makes the writes visible to later views and batches. It does not
	// wait for the disk.
	Commit() error

	// Discard drops the writes.
	Discard()
}

// Cursor walks forward through one table. It starts before the first key, and
// one goroutine uses it.
//
//	c := r.Cursor(t, nil, nil)
//	for c.Next() {
//		use(c.Key(), c.Value())
//	}
//	err := c.Close()
type Cursor interface {
	// Next moves to the following key and reports whether there is one.
	Next() bool

	// Seek moves, in either direction, to the first key in bounds that is not
	// less than key, and reports whether there is one. It works on an
	// exhausted cursor too, and is the cheap way to read many scattered rows.
	// It does not keep key.
	Seek(key []byte) bool

	// Key and Value return bytes that are valid until the cursor next moves.
	Key() []byte
	Value() []byte

	// Close reports any failure that made Next or Seek return false.
	Close() error
}
