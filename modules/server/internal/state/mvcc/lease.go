package mvcc

import (
	"bytes"
	"encoding/binary"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// LeaseKeys visits the keys attached to a lease, in order, until visit returns
// false. A key is valid only during its visit.
func (s *Store) LeaseKeys(id int64, visit func(key []byte) bool) error {
	v, err := s.acquire()
	if err != nil {
		return err
	}
	defer v.release()
	return scanLeaseKeys(v.src, id, nil, visit)
}

// LeaseKeys is [Store.LeaseKeys] for the keys as the commands so far have left
// them. visit must not write.
func (w *Writer) LeaseKeys(id int64, visit func(key []byte) bool) error {
	return scanLeaseKeys(w.batch, id, nil, visit)
}

// DeleteLeaseKeys deletes the keys attached to a lease, in one revision.
func (w *Writer) DeleteLeaseKeys(id int64) error {
	w.begin(Options{})
	if id == 0 {
		return nil // it stands for no lease
	}
	return w.visitHeads(Span{}, id, w.deleteKey)
}

// ReadLeaseIDs returns the leases to which keys of src are attached.
func ReadLeaseIDs(src backend.Reader) (ids []int64, err error) {
	c := src.Cursor(tables.LeaseKeys, nil, nil)
	defer closeCursor(c, &err)
	for found := c.Next(); found; {
		id := int64(binary.BigEndian.Uint64(c.Key()))
		ids = append(ids, id)
		found = id != -1 && c.Seek(appendLeaseKey(nil, id+1, nil))
	}
	return ids, nil
}

// leaseIDSize is where the index key starts in a row of LeaseKeys.
const leaseIDSize = 8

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

// scanLeaseKeys is [Store.LeaseKeys] from a key on.
func scanLeaseKeys(src backend.Reader, id int64, from []byte, visit func(key []byte) bool) (err error) {
	var upper []byte
	if id != -1 { // which is the highest when unsigned
		upper = appendLeaseKey(nil, id+1, nil)
	}
	c := src.Cursor(tables.LeaseKeys, appendLeaseKey(nil, id, stem(from)), upper)
	defer closeCursor(c, &err)
	for ok := c.Next(); ok; {
		if name := c.Key()[leaseIDSize:]; !isLong(name) {
			ok = (bytes.Compare(name, from) < 0 || visit(name)) && c.Next()
			continue
		}
		first := bytes.Clone(c.Key())
		prefix := stem(first[leaseIDSize:])
		found := lowestSiblings{within: suffixesIn(Span{Start: from}, prefix)}
		for ; ok && bytes.HasPrefix(c.Key(), first[:leaseIDSize+stemSize]); ok = c.Next() {
			suffix, err := readSuffix(src, c.Key()[leaseIDSize:])
			if err != nil {
				return err
			}
			found.add(suffix, nil)
		}
		for _, sib := range found.sorted() {
			if !visit(append(prefix, sib.suffix...)) {
				return nil
			}
		}
		if found.cut {
			from, ok = append(prefix, found.within.end...), c.Seek(first)
		}
	}
	return nil
}

// readSuffix returns what follows the stem in the long key whose index key is name.
func readSuffix(src backend.Reader, name []byte) ([]byte, error) {
	value, _, err := src.Get(tables.Keys, name)
	if err != nil {
		return nil, err
	}
	h, err := parseHead(name, value)
	if err != nil {
		return nil, err
	}
	it, err := readItem(src, h.at)
	if err != nil {
		return nil, err
	}
	suffix, cut := bytes.CutPrefix(it.key, stem(name))
	if !cut {
		return nil, malformedHead(name)
	}
	return suffix, nil
}
