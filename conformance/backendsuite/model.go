package backendsuite

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/rungkv/rung/modules/core/backend"
)

// tables are those that the specs write to: neighbours, and both ends.
var tables = []backend.Table{0, 1, 2, 254, 255}

type place struct {
	table backend.Table
	key   string
}

// change is a put or a delete.
type change struct {
	place
	value   string
	deleted bool
}

func put(t backend.Table, key, value string) change {
	return change{place: place{t, key}, value: value}
}

func remove(t backend.Table, key string) change { return change{place: place{t, key}, deleted: true} }

// model is what a backend should hold.
type model map[place]string

func (m model) apply(changes []change) {
	for _, c := range changes {
		if c.deleted {
			delete(m, c.place)
		} else {
			m[c.place] = c.value
		}
	}
}

// keys returns a table's keys in [lower, upper), in order.
func (m model) keys(t backend.Table, lower, upper []byte) []string {
	var keys []string
	for p := range m {
		if p.table == t && p.key >= string(lower) && (upper == nil || p.key < string(upper)) {
			keys = append(keys, p.key)
		}
	}
	slices.Sort(keys)
	return keys
}

// compare reads all of r, by cursor and by key, and reports the first difference.
func (m model) compare(r backend.Reader) error {
	for _, t := range tables {
		want := m.keys(t, nil, nil)
		w := walk{model: m, table: t, keys: want, cursor: r.Cursor(t, nil, nil), at: -1}
		var err error
		for err == nil && w.at < len(want) {
			err = w.next()
		}
		if err := errors.Join(err, w.cursor.Close()); err != nil {
			return err
		}
		for _, key := range want {
			if err := m.compareKey(r, place{t, key}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m model) compareKey(r backend.Reader, p place) error {
	want, present := m[p]
	got, found, err := r.Get(p.table, []byte(p.key))
	if err == nil && (found != present || string(got) != want) {
		err = fmt.Errorf("table %d: Get(%.40q) gave %.40q, %t; want %.40q, %t", p.table, p.key, got, found, want, present)
	}
	return err
}

// walk moves a cursor and the model in step.
type walk struct {
	model  model
	table  backend.Table
	keys   []string // those in the cursor's bounds
	cursor backend.Cursor
	at     int
}

func (w *walk) next() error {
	w.at++
	return w.check("Next", w.cursor.Next())
}

func (w *walk) seek(key string) error {
	w.at, _ = slices.BinarySearch(w.keys, key)
	return w.check(fmt.Sprintf("Seek(%.40q)", key), w.cursor.Seek([]byte(key)))
}

func (w *walk) check(move string, found bool) error {
	switch {
	case w.at >= len(w.keys) && found:
		return fmt.Errorf("table %d: %s gave %.40q; want no row", w.table, move, w.cursor.Key())
	case w.at >= len(w.keys):
		return nil
	case !found:
		return fmt.Errorf("table %d: %s gave no row; want %.40q", w.table, move, w.keys[w.at])
	}
	key := w.keys[w.at]
	if value := w.model[place{w.table, key}]; string(w.cursor.Key()) != key || string(w.cursor.Value()) != value {
		return fmt.Errorf("table %d: %s gave %.40q=%.40q; want %.40q=%.40q", w.table, move, w.cursor.Key(), w.cursor.Value(), key, value)
	}
	return nil
}

// probe compares r with the model at random keys and along a random walk.
func (m model) probe(r backend.Reader, random *rand.Rand) error {
	t := tables[random.IntN(len(tables))]
	var bounds [2][]byte
	for i := range bounds {
		if random.IntN(2) == 0 {
			bounds[i] = []byte(randomKey(random))
		}
	}
	w := walk{model: m, table: t, keys: m.keys(t, bounds[0], bounds[1]), cursor: r.Cursor(t, bounds[0], bounds[1]), at: -1}
	var err error
	for n := 0; n < 20 && err == nil; n++ {
		switch random.IntN(4) {
		case 0:
			err = w.seek(randomKey(random))
		case 1:
			err = m.compareKey(r, place{t, randomKey(random)})
		default:
			err = w.next()
		}
	}
	return errors.Join(err, w.cursor.Close())
}

// randomKey draws from a few hundred keys, many of them prefixes of others.
func randomKey(random *rand.Rand) string {
	const alphabet = "\x00\x01a\xff"
	key := make([]byte, 1+random.IntN(4))
	for i := range key {
		key[i] = alphabet[random.IntN(len(alphabet))]
	}
	if random.IntN(20) == 0 { // and a few that differ only far from their start
		return strings.Repeat("a", []int{254, 1023, backend.MaxKeySize - 4}[random.IntN(3)]) + string(key[:1])
	}
	return string(key)
}

// randomValue returns size bytes that do not compress.
func randomValue(random *rand.Rand, size int) string {
	var value strings.Builder
	value.Grow(size)
	for range size {
		value.WriteByte(byte(random.Uint32()))
	}
	return value.String()
}

func randomChanges(random *rand.Rand, n int) []change {
	changes := make([]change, n)
	for i := range changes {
		t, key := tables[random.IntN(len(tables))], randomKey(random)
		switch roll := random.IntN(30); {
		case roll < 10:
			changes[i] = remove(t, key)
		case roll == 10:
			changes[i] = put(t, key, randomValue(random, random.IntN(10_000)))
		default:
			changes[i] = put(t, key, randomValue(random, random.IntN(40)))
		}
	}
	return changes
}

// bulk returns n numbered rows of the given size.
func bulk(random *rand.Rand, t backend.Table, n, size int) []change {
	changes := make([]change, n)
	for i := range changes {
		changes[i] = put(t, fmt.Sprintf("bulk/%06d", i), randomValue(random, size))
	}
	return changes
}
