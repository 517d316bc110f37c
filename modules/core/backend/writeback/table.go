package writeback

import (
	"bytes"
	"hash/maphash"
	"sort"
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/backend"
)

var seed = maphash.MakeSeed()

// keyID numbers a table's hashed keys, in the order of their arrival.
type keyID uint32

// table finds one table's rows in an arena. A copy of it goes on finding those that it
// had, while the original takes more: the lists only grow, and their elements change
// only through atomic stores.
type table struct {
	// run has the rows whose keys were above all before them.
	run []place
	// slots is a hash table of the other keys, which may be in run as well. A slot is
	// zero, or a key's hash above its keyID plus one.
	slots []uint64
	// newest has the place of each hashed key's last row, which may be past a copy's end.
	newest []uint64
	order  *order
}

func (t *table) newestOf(id keyID) place { return place(atomic.LoadUint64(&t.newest[id])) }

// above reports whether key is above all of the table's.
func (t *table) above(a *arena, key []byte) bool {
	return len(t.run) == 0 || bytes.Compare(key, a.at(t.run[len(t.run)-1]).key()) > 0
}

// searchRun returns the number of keys in the run that are below key.
func (t *table) searchRun(a *arena, key []byte) int {
	if len(t.run) == 0 || bytes.Compare(key, a.at(t.run[0]).key()) <= 0 {
		return 0
	}
	return sort.Search(len(t.run), func(i int) bool { return bytes.Compare(a.at(t.run[i]).key(), key) >= 0 })
}

func hashOf(key []byte) uint32 { return uint32(maphash.Bytes(seed, key)) }

// probe returns a hashed key's ID, or else the free slot for it. There must be slots.
func (t *table) probe(a *arena, key []byte, hash uint32) (id keyID, free *uint64) {
	for i := hash; ; i++ {
		slot := &t.slots[i&uint32(len(t.slots)-1)]
		held := atomic.LoadUint64(slot)
		if held == 0 {
			return 0, slot
		}
		if id := keyID(held) - 1; uint32(held>>32) == hash && int(id) < len(t.newest) && bytes.Equal(a.at(t.newestOf(id)).key(), key) {
			return id, nil
		}
	}
}

// before returns the place of a hashed key's last row below end, or nowhere.
func (t *table) before(a *arena, id keyID, end place) place {
	p := t.newestOf(id)
	for p >= end && p != nowhere {
		p = a.at(p).older()
	}
	return p
}

// find returns the place of key's last row below end, or nowhere.
func (t *table) find(a *arena, key []byte, end place) place {
	if t.above(a, key) {
		return nowhere
	}
	if len(t.slots) > 0 {
		if id, free := t.probe(a, key, hashOf(key)); free == nil {
			return t.before(a, id, end)
		}
	}
	if p := t.run[t.searchRun(a, key)]; bytes.Equal(a.at(p).key(), key) {
		return p
	}
	return nowhere
}

func (t *table) add(a *arena, row backend.Row) {
	if t.above(a, row.Key) {
		t.run = append(t.run, a.append(row, nowhere))
		return
	}
	if 2*len(t.newest) >= len(t.slots) {
		t.grow()
	}
	hash := hashOf(row.Key)
	id, free := t.probe(a, row.Key, hash)
	if free == nil {
		atomic.StoreUint64(&t.newest[id], uint64(a.append(row, t.newestOf(id))))
		return
	}
	t.newest = append(t.newest, uint64(a.append(row, nowhere)))
	atomic.StoreUint64(free, uint64(hash)<<32|uint64(len(t.newest)))
}

// grow makes new slots. Copies of the table keep the old ones.
func (t *table) grow() {
	slots := make([]uint64, max(4*len(t.slots), 16))
	mask := uint64(len(slots) - 1)
	for _, held := range t.slots {
		if held != 0 {
			i := held >> 32
			for slots[i&mask] != 0 {
				i++
			}
			slots[i&mask] = held
		}
	}
	if t.slots = slots; t.order == nil {
		t.order = new(order)
	}
}
