package pebble

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rungkv/rung/modules/core/backend"
)

type modelRow struct {
	table backend.Table
	key   byte
}

// A write may be held, indexed, or both for one key, and some batches outgrow what is held.
func TestABatchShowsItsLastWriteWhereverThatIsKept(t *testing.T) {
	const tables, keys = 3, 16
	s, err := open(vfs.NewMem(), "", backend.Options{})
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	check(err)
	defer func() { check(s.Close()) }()

	random := rand.New(rand.NewPCG(1, 2))
	committed := map[modelRow][]byte{}
	for round := range 200 {
		b, err := s.Batch()
		check(err)
		want := maps.Clone(committed)
		for step := range random.IntN(60) {
			r := modelRow{backend.Table(1 + random.IntN(tables)), byte(random.IntN(keys))}
			var got []byte
			switch action := random.IntN(10); {
			case action < 4:
				want[r] = []byte{byte(round), byte(step)}
				if random.IntN(25) == 0 {
					want[r] = bytes.Repeat(want[r], random.IntN(maxHeldBytes*2/3)+1)
				}
				check(b.Put(r.table, []byte{r.key}, want[r]))
				continue
			case action < 6:
				delete(want, r)
				check(b.Delete(r.table, []byte{r.key}))
				continue
			case action < 9:
				got, _, err = b.Get(r.table, []byte{r.key})
				check(err)
			default:
				c := b.Cursor(r.table, []byte{r.key}, []byte{r.key + 1})
				if c.Next() {
					got = bytes.Clone(c.Value())
				}
				check(c.Close())
			}
			if !bytes.Equal(got, want[r]) {
				t.Fatalf("batch %d, step %d: row %v is %.4x, want %.4x", round, step, r, got, want[r])
			}
		}
		if random.IntN(5) == 0 {
			b.Discard()
			continue
		}
		check(b.Commit())
		committed = want
	}
}
