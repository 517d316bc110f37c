package bbolt

import (
	"bytes"
	"errors"
	"math"
	"runtime/debug"
	"sync/atomic"

	bolt "go.etcd.io/bbolt"

	"github.com/rungkv/rung/modules/core/backend"
)

// base is a read transaction, which ends when its last user closes it. Its
// users share it: reading changes nothing in it but atomic counters.
type base struct {
	file    *file // nil in the base of an empty, read-only directory
	tx      *bolt.Tx
	buckets [math.MaxUint8 + 1]*bolt.Bucket // nil for a table never written
	free    freePages
	size    backend.Size
	users   atomic.Int32
}

func emptyBase() *base { return new(base).share() }

// begin returns the file's present content, with one user.
func (f *file) begin() (*base, error) {
	tx, err := f.db.Begin(false)
	if err != nil {
		return nil, err
	}
	f.users.Add(1)
	b := &base{file: f, tx: tx, free: f.free}
	b.share()
	if err := b.load(); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// load finds the base's size and buckets.
func (b *base) load() (err error) {
	defer b.file.guard(debug.SetPanicOnFault(true), &err)
	info, err := b.file.handle.OS().Stat()
	if err != nil {
		return err
	}
	if err := checkTableList(b.tx); err != nil {
		return err
	}
	stats := b.file.db.Stats()
	free := int64(stats.FreePageN+stats.PendingPageN) * int64(b.file.db.Info().PageSize)
	b.size = backend.Size{Allocated: info.Size(), InUse: b.tx.Size() - free}
	return b.tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
		if len(name) == 1 {
			b.buckets[name[0]] = bucket
		}
		return nil
	})
}

func (b *base) share() *base {
	b.users.Add(1)
	return b
}

func (b *base) Close() error {
	if b.users.Add(-1) > 0 || b.file == nil {
		return nil
	}
	return errors.Join(b.tx.Rollback(), b.file.release())
}

func (b *base) Get(t backend.Table, key []byte) (value []byte, found bool, err error) {
	if b.buckets[t] == nil {
		return nil, false, nil
	}
	defer b.file.guard(debug.SetPanicOnFault(true), &err)
	w := newWalker(t, b.buckets[t], b.free)
	value, found, err = w.find(key)
	return bytes.Clone(value), found, err
}

// damage returns the first failure of a read of the file.
func (b *base) damage() error {
	if b.file != nil {
		if failure := b.file.damage.Load(); failure != nil {
			return *failure
		}
	}
	return nil
}
