package bbolt

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	bolt "go.etcd.io/bbolt"

	"github.com/rungkv/rung/modules/core/backend"
)

// sealSize is what follows each stored value: its checksum, and its link.
const sealSize = 8

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// keySum is the checksum of a table's number and a key. The empty key stands for
// either end of the table.
type keySum uint32

func sumKey(t backend.Table, key []byte) keySum {
	return keySum(crc32.Update(uint32(t)+1, castagnoli, key))
}

func (k keySum) with(value []byte) uint32 { return crc32.Update(uint32(k), castagnoli, value) }

// after returns the link that says which key comes just before k.
func (k keySum) after(previous keySum) uint32 {
	const odd = 0x9e3779b1 // a change to either sum changes the link
	return uint32(k) ^ uint32(previous)*odd
}

func seal(value []byte, key, previous keySum) []byte {
	stored := append(make([]byte, 0, len(value)+sealSize), value...)
	stored = binary.LittleEndian.AppendUint32(stored, key.with(value))
	return binary.LittleEndian.AppendUint32(stored, key.after(previous))
}

// unseal returns a stored row's value and link, if it matches its checksum.
func unseal(t backend.Table, key keySum, stored []byte) (value []byte, link uint32, err error) {
	if n := len(stored) - sealSize; n >= 0 && key.with(stored[:n]) == binary.LittleEndian.Uint32(stored[n:]) {
		return stored[:n:n], binary.LittleEndian.Uint32(stored[n+4:]), nil
	}
	return nil, 0, corrupt(fmt.Sprintf("a row of table %d does not match its checksum", t))
}

func brokenChain(t backend.Table) error {
	return corrupt(fmt.Sprintf("a row of table %d is missing or out of place", t))
}

// chain checks a table's rows as they come in order.
type chain struct {
	table backend.Table
	last  keySum
}

// follow checks the row that comes next, and returns its value.
func (c *chain) follow(key, stored []byte) ([]byte, error) {
	sum := sumKey(c.table, key)
	value, link, err := unseal(c.table, sum, stored)
	if err == nil && link != sum.after(c.last) {
		err = brokenChain(c.table)
	}
	c.last = sum
	return value, err
}

// endLink is what a bucket keeps as its sequence, to name its last key.
func endLink(t backend.Table, last keySum) uint64 { return uint64(sumKey(t, nil).after(last)) }

// end checks that no row should come next.
func (c *chain) end(sequence uint64) error {
	if sequence != endLink(c.table, c.last) {
		return brokenChain(c.table)
	}
	return nil
}

// sealRows turns ordered writes to one table into what is to be stored: the rows
// with their seals, and the untouched rows that need a new link. It also returns
// the bucket's new sequence. The bucket must be unchanged in its transaction.
func sealRows(bucket *bolt.Bucket, free freePages, rows []backend.Row) (sealed []backend.Row, sequence uint64, err error) {
	t := rows[0].Table
	w := newWalker(t, bucket, free)
	sealed, sequence = make([]backend.Row, 0, len(rows)+1), bucket.Sequence()
	for len(rows) > 0 {
		if err := w.seek(rows[0].Key); err != nil {
			return nil, 0, err
		}
		// Take the writes up to the next row that stays as it is.
		previous := w.before
		for ; len(rows) > 0 && (w.key == nil || bytes.Compare(rows[0].Key, w.key) <= 0); rows = rows[1:] {
			r := rows[0]
			if bytes.Equal(r.Key, w.key) {
				if err := w.next(); err != nil {
					return nil, 0, err
				}
			}
			if !r.Deleted {
				sum := sumKey(t, r.Key)
				r.Value, previous = seal(r.Value, sum, previous), sum
			}
			sealed = append(sealed, r)
		}
		switch {
		case w.key == nil:
			sequence = endLink(t, previous)
		case previous != w.before:
			sealed = append(sealed, backend.Row{Table: t, Key: w.key, Value: seal(w.value, w.last, previous)})
		}
	}
	return sealed, sequence, nil
}
