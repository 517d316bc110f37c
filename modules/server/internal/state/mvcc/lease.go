package mvcc

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// LeaseKeys returns the keys attached to a lease, in order.
func (s *Store) LeaseKeys(id int64) ([][]byte, error) {
	v, err := s.acquire()
	if err != nil {
		return nil, err
	}
	defer v.release()
	return leaseKeys(v.src, id)
}

// LeaseKeys returns the keys attached to a lease, in order, as the commands so
// far have left them.
func (w *Writer) LeaseKeys(id int64) ([][]byte, error) { return leaseKeys(w.batch, id) }

// DeleteLeaseKeys deletes the keys attached to a lease, in one revision.
func (w *Writer) DeleteLeaseKeys(id int64) error {
	keys, err := w.LeaseKeys(id)
	if err != nil {
		return err
	}
	w.sub = 0
	for _, key := range keys {
		old, err := w.head(key)
		if err == nil {
			_, err = w.deleteKey(key, old, false)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func appendLeaseKey(b []byte, id int64, name []byte) []byte {
	return append(binary.BigEndian.AppendUint64(b, uint64(id)), name...)
}

// moveLease moves the key whose index key is name between leases; 0 is none.
func (w *Writer) moveLease(name []byte, from, to int64) error {
	if from == to {
		return nil
	}
	if from != 0 {
		w.rowKey = appendLeaseKey(w.rowKey[:0], from, name)
		if err := w.batch.Delete(tables.LeaseKeys, w.rowKey); err != nil {
			return err
		}
	}
	if to == 0 {
		return nil
	}
	w.rowKey = appendLeaseKey(w.rowKey[:0], to, name)
	return w.batch.Put(tables.LeaseKeys, w.rowKey, nil)
}

func leaseKeys(src backend.Reader, id int64) (keys [][]byte, err error) {
	lower := appendLeaseKey(nil, id, nil)
	var upper []byte
	if id != -1 { // which is the highest when unsigned
		upper = appendLeaseKey(nil, id+1, nil)
	}
	c := src.Cursor(tables.LeaseKeys, lower, upper)
	defer closeCursor(c, &err)
	for c.Next() {
		key, err := wholeKey(src, c.Key()[len(lower):])
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	slices.SortFunc(keys, bytes.Compare)
	return keys, nil
}

// wholeKey returns a copy of the key whose index key is name.
func wholeKey(src backend.Reader, name []byte) ([]byte, error) {
	if !isLong(name) {
		return bytes.Clone(name), nil
	}
	value, _, err := src.Get(tables.Keys, name)
	if err != nil {
		return nil, err
	}
	h, err := parseHead(name, value)
	if err != nil {
		return nil, err
	}
	it, err := readItem(src, h.at)
	return bytes.Clone(it.key), err
}
