package backendsuite

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/rungkv/rung/modules/core/backend"
)

type place struct {
	table backend.Table
	key   string
}

func (p place) String() string {
	return fmt.Sprintf("%.40q (%d bytes) in table %d", p.key, len(p.key), p.table)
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

func inOrder(c change, p place) int {
	if c.table != p.table {
		return cmp.Compare(c.table, p.table)
	}
	return strings.Compare(c.key, p.key)
}

// sorted keeps the order of the changes to one key.
func sorted(changes []change) []change {
	changes = slices.Clone(changes)
	slices.SortStableFunc(changes, func(a, b change) int { return inOrder(a, b.place) })
	return changes
}

// model is the rows that a backend should hold, in order. It is never modified.
type model []change

func (m model) with(changes []change) model {
	next := make(model, 0, len(m)+len(changes))
	changes = sorted(changes)
	for i, c := range changes {
		if i+1 < len(changes) && changes[i+1].place == c.place {
			continue
		}
		at, found := m.search(c.place)
		if next, m = append(next, m[:at]...), m[at:]; found {
			m = m[1:]
		}
		if !c.deleted {
			next = append(next, c)
		}
	}
	return append(next, m...)
}

func (m model) search(p place) (at int, found bool) { return slices.BinarySearchFunc(m, p, inOrder) }

// between returns a table's rows in [lower, upper).
func (m model) between(t backend.Table, lower, upper []byte) model {
	end := place{t, string(upper)}
	if upper == nil {
		end.key = aboveAllKeys
	}
	from, _ := m.search(place{t, string(lower)})
	to, _ := m.search(end)
	return m[from:max(from, to)]
}

var aboveAllKeys = strings.Repeat("\xff", backend.MaxKeySize+1)

// compare reads some rows by key and all by cursor, and reports the first difference.
func (m model) compare(r backend.Reader) error {
	for _, c := range sample(m, 30) {
		if _, err := m.get(r, c.place); err != nil {
			return err
		}
	}
	for t := range math.MaxUint8 + 1 {
		w := m.walk(r, backend.Table(t), nil, nil)
		for w.err == nil && w.at < len(w.rows) {
			w.next()
		}
		if err := w.close(); err != nil {
			return err
		}
	}
	return nil
}

// get returns what Get gave, if that is right.
func (m model) get(r backend.Reader, p place) ([]byte, error) {
	var want string
	at, present := m.search(p)
	if present {
		want = m[at].value
	}
	got, found, err := r.Get(p.table, []byte(p.key))
	if err == nil && (found != present || string(got) != want) {
		err = fmt.Errorf("reading %v gave %s, %t; want %s, %t", p, describe(string(got)), found, describe(want), present)
	}
	return got, err
}

func describe(value string) string { return fmt.Sprintf("%d bytes %.20q", len(value), value) }

// compareKeys reads the keys of the changes, and checks that the values are the caller's own.
func (m model) compareKeys(r backend.Reader, changes []change) (err error) {
	values := make([][]byte, len(changes))
	for i, c := range changes {
		if values[i], err = m.get(r, c.place); err != nil {
			return err
		}
	}
	for i, c := range changes {
		if at, present := m.search(c.place); present && string(values[i]) != m[at].value {
			return getCopies.blame(fmt.Errorf("the value that was read for %v has changed since", c.place))
		}
		spoil(values[i][:cap(values[i])])
	}
	for _, c := range sample(changes, 1000) {
		if _, err := m.get(r, c.place); err != nil {
			return getCopies.blame(fmt.Errorf("after the caller overwrote what Get had returned, %w", err))
		}
	}
	return nil
}

// spoil overwrites bytes that the engine must no longer depend on.
func spoil(data []byte) {
	for filled := copy(data, "spoiled "); filled < len(data); filled *= 2 {
		copy(data[filled:], data[:filled])
	}
}

// walk moves a cursor and the model in step, until they first differ.
type walk struct {
	cursor       backend.Cursor
	table        backend.Table
	lower, upper []byte
	rows         model // those in the bounds
	at           int
	err          error
}

func (m model) walk(r backend.Reader, t backend.Table, lower, upper []byte) *walk {
	return &walk{cursor: r.Cursor(t, lower, upper), table: t, lower: lower, upper: upper, rows: m.between(t, lower, upper), at: -1}
}

func (w *walk) next() *walk {
	if w.err == nil {
		w.at++
		if err := w.check(w.cursor.Next()); err != nil {
			w.err = fmt.Errorf("Next %w", err) //nolint:staticcheck // it is the method's name
		}
	}
	return w
}

func (w *walk) seek(key string) *walk {
	if w.err == nil {
		w.at, _ = w.rows.search(place{w.table, key})
		given := []byte(key)
		found := w.cursor.Seek(given)
		spoil(given)
		if err := w.check(found); err != nil {
			w.err = fmt.Errorf("Seek(%.40q) %w", key, err)
		}
	}
	return w
}

func (w *walk) check(found bool) error {
	switch {
	case w.at >= len(w.rows) && found:
		return fmt.Errorf("gave %.40q; want no row", w.cursor.Key())
	case w.at >= len(w.rows):
		return nil
	case !found:
		return fmt.Errorf("gave no row; want %v", w.rows[w.at].place)
	}
	key, value, want := w.cursor.Key(), w.cursor.Value(), w.rows[w.at]
	if string(key) == want.key && string(value) == want.value {
		return nil
	}
	return fmt.Errorf("gave %.40q with %s; want %v with %s", key, describe(string(value)), want.place, describe(want.value))
}

func (w *walk) close() error {
	if err := errors.Join(w.err, w.cursor.Close()); err != nil {
		return fmt.Errorf("%w, on a cursor over table %d from %s to %s", err, w.table, describeBound(w.lower), describeBound(w.upper))
	}
	return nil
}

func describeBound(bound []byte) string {
	if bound == nil {
		return "nil"
	}
	return fmt.Sprintf("%.40q", bound)
}

// around returns bounds at a key and on both sides of it, and the open and empty ones.
func around(key string) [][]byte {
	return [][]byte{nil, {}, []byte(key[:len(key)-1]), []byte(key), []byte(key + "\x00"), []byte(key + "\xff")}
}

// compareBounds tries each pair of bounds around a key, and seeks to, past and before them.
func (m model) compareBounds(r backend.Reader, p place) error {
	for _, lower := range around(p.key) {
		for _, upper := range around(p.key) {
			w := m.walk(r, p.table, lower, upper).next().next()
			w.seek(aboveAllKeys).next().seek(p.key).next().seek(string(upper)).seek("")
			if err := w.close(); err != nil {
				return err
			}
		}
	}
	return nil
}

// probe compares r with the model along a random walk near the keys of rows.
func (m model) probe(r backend.Reader, random *rand.Rand, rows []change) error {
	near := func() []byte { return pick(random, around(pick(random, rows).key)) }
	w := m.walk(r, pick(random, rows).table, near(), near())
	var err error
	for n := 0; n < 12 && err == nil; n++ {
		switch random.IntN(3) {
		case 0:
			w.seek(string(near()))
		case 1:
			_, err = m.get(r, pick(random, rows).place)
		default:
			w.next()
		}
	}
	return errors.Join(err, w.close())
}
