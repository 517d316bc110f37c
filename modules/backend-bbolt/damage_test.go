package bbolt

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/backend/writeback"
)

const damageTables, damageKeys = 3, 150

type content [damageTables]map[string]string

func damageKey(i int) []byte { return fmt.Appendf(nil, "key%03d", i) }

// churn commits and syncs random writes. Table 0 stays small enough to be inline.
func churn(db backend.Backend, want *content, random *rand.Rand, writes int) error {
	b, err := db.Batch()
	if err != nil {
		return err
	}
	for range writes {
		table := random.IntN(damageTables)
		key := damageKey(random.IntN([]int{3, 20, damageKeys}[table]))
		if random.IntN(4) == 0 {
			delete(want[table], string(key))
			err = errors.Join(err, b.Delete(backend.Table(table), key))
			continue
		}
		want[table][string(key)] = fmt.Sprintf("%0*x", random.IntN(100), random.Uint32())
		err = errors.Join(err, b.Put(backend.Table(table), key, []byte(want[table][string(key)])))
	}
	return errors.Join(err, b.Commit(), db.Sync())
}

// compare reads every key alone and in a scan. Each read may fail, but not lie.
func compare(t *testing.T, db backend.Backend, want *content, when string) (failure error) {
	t.Helper()
	view, err := db.View()
	must(t, err)
	for table, rows := range want {
		for i := range damageKeys {
			value, found, err := view.Get(backend.Table(table), damageKey(i))
			if wanted, present := rows[string(damageKey(i))]; err != nil {
				failure = err
			} else if found != present || string(value) != wanted {
				t.Fatalf("%s: key %d of table %d is %q, and not %q", when, i, table, value, wanted)
			}
		}
		keys, c := slices.Sorted(maps.Keys(rows)), view.Cursor(backend.Table(table), nil, nil)
		for ; c.Next(); keys = keys[1:] {
			if len(keys) == 0 || string(c.Key()) != keys[0] || string(c.Value()) != rows[keys[0]] {
				t.Fatalf("%s: a scan of table %d gave %q = %q", when, table, c.Key(), c.Value())
			}
		}
		if err := c.Close(); err != nil {
			failure = err
		} else if len(keys) > 0 {
			t.Fatalf("%s: a scan of table %d missed %q", when, table, keys)
		}
	}
	must(t, view.Close())
	return failure
}

// The flips favour the start of each page, where its structure is. RUNG_FLIPS=all
// tries every byte.
func TestAFlippedByteNeverChangesWhatIsRead(t *testing.T) {
	random, dir := rand.New(rand.NewPCG(1, 2)), t.TempDir()
	want := content{{}, {}, {}}
	s := openIdle(t, dir)
	db, err := writeback.New(s, writeOutSize)
	must(t, err)
	for range 6 {
		must(t, churn(db, &want, random, 150))
	}
	must(t, compare(t, db, &want, "intact"))
	used := s.latest.tx.Size()
	must(t, db.Close())
	path := filepath.Join(dir, fileName)
	intact, err := os.ReadFile(path)
	must(t, err)

	tried, noticed := 0, 0
	for offset := range int(used) {
		odds := 400
		if offset%os.Getpagesize() < 96 {
			odds = 4
		}
		if random.IntN(odds) != 0 && os.Getenv("RUNG_FLIPS") != "all" {
			continue
		}
		damaged := bytes.Clone(intact[:used])
		damaged[offset] ^= []byte{1, 1 << random.IntN(8), byte(1 + random.IntN(255))}[random.IntN(3)]
		must(t, os.WriteFile(path, damaged, 0o600))
		tried++
		if err := useDamaged(t, dir, want, tried%2 == 0, fmt.Sprintf("with %#x at offset %d", damaged[offset], offset)); err != nil {
			wantMessage(t, err, "corrupt")
			noticed++
		}
	}
	t.Logf("%d of %d flips were reported, and the rest changed nothing", noticed, tried)
	if noticed == 0 {
		t.Error("no flip hit anything")
	}
}

// useDamaged may read, then writes and reads, and returns the first failure.
func useDamaged(t *testing.T, dir string, want content, readFirst bool, when string) error {
	t.Helper()
	b, err := openBase(nil, dir, false)
	if err != nil {
		return err
	}
	b.file.db.NoSync = true
	db, err := writeback.New(idleStore(dir, b), writeOutSize) // so that only reads and writes can find the damage
	must(t, err)
	defer func() { _ = db.Close() }() // it repeats a failure
	if readFirst {
		if err := compare(t, db, &want, when); err != nil {
			_, refusal := db.Batch()
			wantMessage(t, refusal, "corrupt")
			return err
		}
	}
	for table := range want {
		want[table] = maps.Clone(want[table])
	}
	if err := churn(db, &want, rand.New(rand.NewPCG(3, 4)), 40); err != nil {
		return err
	}
	return compare(t, db, &want, when+", after a write")
}
