package bbolt

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
)

type copier struct{ reading atomic.Bool }

func (*copier) Remove(path string) error { return os.Remove(path) }
func (c *copier) Reading(string) bool    { return c.reading.Load() }

func TestASlowCopyHoldsTheRowsOfItsBeginning(t *testing.T) {
	ok := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, copied, cp := t.TempDir(), t.TempDir(), new(copier)
	db, err := Driver{}.Open(dir, backend.Options{Copies: cp})
	ok(err)
	defer func() { ok(db.Close()) }()
	value := func(round byte) []byte { return bytes.Repeat([]byte{round}, 1000) }
	write := func(round byte) {
		b, err := db.Batch()
		ok(err)
		for key := range byte(100) {
			ok(b.Put(1, []byte{key}, value(round)))
		}
		ok(errors.Join(b.Commit(), db.Sync()))
	}

	write(0)
	cp.reading.Store(true)
	before, err := os.ReadFile(filepath.Join(dir, fileName))
	ok(err)
	for round := range byte(5) {
		write(1 + round)
	}
	file, err := os.ReadFile(filepath.Join(dir, fileName))
	ok(err)
	copy(file, before[:2*os.Getpagesize()])
	ok(os.WriteFile(filepath.Join(copied, fileName), file, 0o600))

	opened, err := Driver{}.Open(copied, backend.Options{ReadOnly: true})
	ok(err)
	view, err := opened.View()
	ok(err)
	defer func() { ok(errors.Join(view.Close(), opened.Close())) }()
	for key := range byte(100) {
		if got, _, err := view.Get(1, []byte{key}); err != nil || !bytes.Equal(got, value(0)) {
			t.Fatalf("row %d of the copy is not as it was: %v", key, err)
		}
	}
}
