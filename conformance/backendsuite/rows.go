package backendsuite

import (
	"bytes"
	"math"
	"slices"
	"strings"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/backend"
)

// stores checks that a new backend holds the result of changes everywhere.
func (t *fixture) stores(changes ...change) {
	t.open()
	m := model{}
	m.apply(changes)
	t.everywhere(changes, func(r backend.Reader) {
		t.must(m.compare(r))
		for _, c := range changes {
			t.must(m.compareKey(r, c.place))
		}
	})
}

var rowSpecs = []spec{
	{"has a name and starts empty", func(t *fixture) {
		t.Expect(t.driver.Name()).NotTo(BeEmpty())
		t.stores(remove(0, "absent"), remove(255, "absent"))
	}},

	{"keeps the last write to a key", func(t *fixture) {
		t.stores(
			put(1, "a", "1"), put(1, "a", "2"),
			put(1, "b", "1"), remove(1, "b"),
			remove(1, "c"), put(1, "c", "1"),
		)
	}},

	{"keeps all 256 tables apart", func(t *fixture) {
		t.open()
		var changes []change
		for n := range math.MaxUint8 + 1 {
			changes = append(changes, put(backend.Table(n), "key", string(rune(n))))
		}
		t.everywhere(changes, func(r backend.Reader) {
			for _, c := range changes {
				t.must(model{c.place: c.value}.compareKey(r, c.place))
				t.Expect(t.scan(r, c.table, nil, nil)).To(Equal([]string{"key"}))
			}
		})
	}},

	{"tells an empty value from a missing key", func(t *fixture) {
		t.stores(put(1, "empty", ""), put(1, "emptied", "full"), put(1, "emptied", ""), remove(1, "missing"))
	}},

	{"stores the longest keys", func(t *fixture) {
		var changes []change
		for _, table := range tables {
			for _, fill := range []string{"\x00", "k", "\xff"} {
				stem := strings.Repeat(fill, backend.MaxKeySize-1)
				changes = append(changes, put(table, stem, "0"), put(table, stem+"\x00", "1"), put(table, stem+"\xff", "2"))
			}
		}
		t.stores(changes...)
	}},

	{"stores large values and large batches", func(t *fixture) {
		t.stores(append(bulk(t.random, 1, 3000, 100), put(2, "large", strings.Repeat(randomValue(t.random, 1<<20), 13)))...)
	}},

	{"refuses an empty or overlong key and carries on", func(t *fixture) {
		t.open()
		t.write(func(b backend.Batch) {
			for _, key := range [][]byte{nil, {}, make([]byte, backend.MaxKeySize+1)} {
				t.Expect(b.Put(1, key, []byte("v"))).To(MatchError(backend.ErrKeySize))
				t.must(b.Delete(1, key))
				t.must(model{}.compareKey(b, place{1, string(key)}))
			}
			t.must(b.Put(1, []byte("k"), nil))
		})
		t.reopen()
		t.holds(model{{1, "k"}: ""})
	}},

	{"copies what it is given", func(t *fixture) {
		t.open()
		m := model{}
		t.commit(m, put(1, "old", "1"), put(1, "xxx", "2"))
		m.apply([]change{put(1, "new", "value"), remove(1, "old")})
		t.write(func(b backend.Batch) {
			key, value, deleted := []byte("new"), []byte("value"), []byte("old")
			t.must(b.Put(1, key, value))
			t.must(b.Delete(1, deleted))
			for _, given := range [][]byte{key, value, deleted} {
				copy(given, bytes.Repeat([]byte("x"), len(given)))
			}
			t.must(m.compare(b))
		})
		t.reopen()
		t.holds(m)
	}},

	{"does not reuse what Get has returned", func(t *fixture) {
		t.open()
		changes := slices.Concat(bulk(t.random, 1, 50, 20), bulk(t.random, 2, 5, 100_000))
		kept := map[place][][]byte{}
		t.everywhere(changes, func(r backend.Reader) {
			for _, c := range changes {
				value, _, err := r.Get(c.table, []byte(c.key))
				t.must(err)
				kept[c.place] = append(kept[c.place], value)
				_ = append(value, "and the caller may append"...)
			}
		})
		t.commit(model{}, bulk(t.random, 1, 50, 20)...)
		t.must(t.close())
		for _, c := range changes {
			for _, value := range kept[c.place] {
				t.Expect(string(value) == c.value).To(BeTrue(), "the value that Get gave for %q has changed", c.key)
			}
		}
	}},

	{"gives Get's caller a copy", func(t *fixture) {
		t.open()
		var kept [][]byte
		t.everywhere([]change{put(1, "k", "value")}, func(r backend.Reader) {
			spoiled, _, err := r.Get(1, []byte("k"))
			t.must(err)
			clear(spoiled)
			value, _, err := r.Get(1, []byte("k"))
			t.must(err)
			t.Expect(string(value)).To(Equal("value"))
			kept = append(kept, value)
		})
		t.must(t.close())
		t.Expect(kept).To(HaveEach([]byte("value")))
	}},
}
