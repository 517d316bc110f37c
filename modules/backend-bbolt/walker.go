package bbolt

import (
	"bytes"

	bolt "go.etcd.io/bbolt"

	"github.com/rungkv/rung/modules/core/backend"
)

// walker is a bbolt cursor that checks each row, and that none is missing before
// it. Its users guard against panics and faults.
type walker struct {
	chain
	cursor *bolt.Cursor
	// key and value are the present row, and before is the sum of the key that precedes
	// it. The key is nil past the table's end.
	key, value []byte
	before     keySum
	ahead      readAhead
	free       freePages
}

func newWalker(t backend.Table, bucket *bolt.Bucket, free freePages) walker {
	tx := bucket.Tx()
	return walker{chain: chain{table: t}, cursor: bucket.Cursor(), free: free, ahead: readAhead{mapped: tx.DB().Info().Data, size: tx.Size()}}
}

// seek moves to the first key that is not less than target.
func (w *walker) seek(target []byte) error {
	key, stored := w.cursor.Seek(target)
	return w.finishSeek(target, key, stored)
}

// finishSeek reads the row before the one that a seek found, to check that no
// row is missing between the two.
func (w *walker) finishSeek(target, key, stored []byte) error {
	var previous []byte
	if key == nil {
		previous, _ = w.cursor.Last()
	} else if previous, _ = w.cursor.Prev(); previous == nil {
		w.cursor.First()
	} else {
		w.cursor.Next()
	}
	if (key != nil && bytes.Compare(key, target) < 0) || (previous != nil && bytes.Compare(previous, target) >= 0) {
		return brokenChain(w.table)
	}
	if err := w.free.check(previous, w.ahead.mapped); err != nil {
		return err
	}
	w.last = sumKey(w.table, previous)
	return w.reach(key, stored)
}

func (w *walker) next() error { return w.reach(w.cursor.Next()) }

func (w *walker) reach(key, stored []byte) (err error) {
	w.key, w.value, w.before = key, nil, w.last
	if key == nil {
		return w.end(w.cursor.Bucket().Sequence())
	}
	if err := w.free.check(key, w.ahead.mapped); err != nil {
		return err
	}
	w.ahead.note(key)
	w.value, err = w.follow(key, stored)
	return err
}

// find returns a key's value, or proves that there is none.
func (w *walker) find(target []byte) (value []byte, found bool, err error) {
	key, stored := w.cursor.Seek(target)
	if key == nil || !bytes.Equal(key, target) {
		return nil, false, w.finishSeek(target, key, stored)
	}
	if err := w.free.check(key, w.ahead.mapped); err != nil {
		return nil, false, err
	}
	value, _, err = unseal(w.table, sumKey(w.table, key), stored)
	return value, err == nil, err
}
