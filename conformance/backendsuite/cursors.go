package backendsuite

import (
	. "github.com/onsi/gomega"

	"errors"
	"github.com/rungkv/rung/modules/core/backend"
)

// scan returns the keys that a cursor yields.
func (t *fixture) scan(r backend.Reader, table backend.Table, lower, upper []byte) []string {
	keys := []string{}
	c := r.Cursor(table, lower, upper)
	defer func() { t.must(c.Close()) }()
	for c.Next() {
		// A cursor that repeats itself would never end.
		t.Expect(keys).NotTo(ContainElement(string(c.Key())), "a cursor gave a key twice")
		keys = append(keys, string(c.Key()))
	}
	t.Expect(c.Next()).To(BeFalse(), "an exhausted cursor moved on")
	return keys
}

// withNeighbours puts keys in table 1, and other rows in the tables on either side.
func withNeighbours(keys ...string) []change {
	changes := []change{put(0, "\xff", "before"), put(2, "\x00", "after")}
	for _, key := range keys {
		changes = append(changes, put(1, key, "value of "+key))
	}
	return changes
}

var cursorSpecs = []spec{
	{"yields keys in bytewise order", func(t *fixture) {
		t.open()
		t.everywhere(withNeighbours("b", "\xff\xff", "a\x00", "\x00", "B", "\x80", "ab", "a", "\xff", "\x00\x00"), func(r backend.Reader) {
			t.Expect(t.scan(r, 1, nil, nil)).To(Equal([]string{"\x00", "\x00\x00", "B", "a", "a\x00", "ab", "b", "\x80", "\xff", "\xff\xff"}))
		})
	}},

	{"includes the lower bound and excludes the upper", func(t *fixture) {
		t.open()
		changes := withNeighbours("b", "d", "d\x00", "f")
		m := model{}
		m.apply(changes)
		bounds := [][]byte{nil, {}, []byte("a"), []byte("b"), []byte("c"), []byte("d"), []byte("d\x00"), []byte("f"), []byte("g")}
		t.everywhere(changes, func(r backend.Reader) {
			for _, lower := range bounds {
				for _, upper := range bounds {
					want := append([]string{}, m.keys(1, lower, upper)...)
					t.Expect(t.scan(r, 1, lower, upper)).To(Equal(want), "in [%#v, %#v)", lower, upper)
				}
			}
		})
	}},

	{"treats rows with empty values like any other", func(t *fixture) {
		t.open()
		keys := []string{"\x00", "\x00\x00", "a", "\xff"}
		var changes []change
		for _, key := range keys {
			changes = append(changes, put(1, key, ""))
		}
		t.everywhere(changes, func(r backend.Reader) {
			for i, lower := range keys {
				t.Expect(t.scan(r, 1, []byte(lower), nil)).To(Equal(keys[i:]), "from %q", lower)
				t.Expect(t.scan(r, 1, []byte{}, []byte(lower))).To(Equal(keys[:i]), "up to %q", lower)
			}
		})
	}},

	{"finds every row of a large table, and the row after every gap", func(t *fixture) {
		t.open()
		changes, m := bulk(t.random, 1, 100_000, 8), model{}
		m.apply(changes)
		keys := m.keys(1, nil, nil)
		t.everywhere(changes, func(r backend.Reader) {
			w := walk{model: m, table: 1, keys: keys, cursor: r.Cursor(1, nil, nil)}
			var err error
			for i := 0; i < len(keys) && err == nil; i++ {
				err = errors.Join(m.compareKey(r, place{1, keys[i]}), w.seek(keys[i]+"+"))
			}
			t.must(errors.Join(err, w.cursor.Close()))
		})
	}},

	{"seeks both ways within its bounds, even once exhausted", func(t *fixture) {
		t.open()
		changes := withNeighbours("a", "c", "e", "g", "i")
		m := model{}
		m.apply(changes)
		targets := []string{"", "a", "b", "c", "d", "g", "h", "i", "z"}
		t.everywhere(changes, func(r backend.Reader) {
			for _, bounds := range [][2][]byte{{nil, nil}, {[]byte("c"), []byte("i")}, {[]byte("x"), nil}} {
				func() {
					w := walk{model: m, table: 1, keys: m.keys(1, bounds[0], bounds[1]), cursor: r.Cursor(1, bounds[0], bounds[1])}
					defer func() { t.must(w.cursor.Close()) }()
					for _, first := range targets {
						for _, second := range targets {
							t.must(w.seek(first))
							t.must(w.seek(second))
							t.must(w.next())
						}
					}
				}()
			}
		})
	}},

	{"merges new writes and deletions with synced rows", func(t *fixture) {
		t.open()
		m := model{}
		t.commit(m, withNeighbours("a", "b", "c", "d", "e", "f")...)
		t.must(t.db.Sync())
		t.commit(m, remove(1, "a"), put(1, "b", "newer"), remove(1, "c"), put(1, "cc", "new"))
		changes := []change{put(1, "c", "back"), remove(1, "cc"), remove(1, "d"), remove(1, "f"), put(1, "b", "newest")}
		m.apply(changes)
		t.everywhere(changes, func(r backend.Reader) { t.must(m.compare(r)) })
	}},

	{"keeps its row while other cursors and Get are used", func(t *fixture) {
		t.open()
		t.everywhere(withNeighbours("a", "b", "c"), func(r backend.Reader) {
			c := r.Cursor(1, nil, nil)
			defer func() { t.must(c.Close()) }()
			t.Expect(c.Next()).To(BeTrue())
			key, value := c.Key(), c.Value()
			t.Expect(t.scan(r, 1, []byte("b"), nil)).To(HaveLen(2))
			_, _, err := r.Get(1, []byte("c"))
			t.must(err)
			t.Expect([]string{string(key), string(value)}).To(Equal([]string{"a", "value of a"}))
		})
	}},
}
