package pebble

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rungkv/rung/modules/core/backend"
)

// The contract is checked in conformance/backendsuite. These tests cover what
// needs a knowledge of the engine.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantMessage(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %v, want one that says %q", err, want)
	}
}

// stamp loads n into two tables, with some ballast.
func stamp(s *store, n, ballast int) error {
	value := []byte(strconv.Itoa(n))
	return s.Load([]backend.Row{
		{Table: 0, Key: []byte("stamp"), Value: value},
		{Table: 7, Key: value, Value: make([]byte, ballast)},
		{Table: 9, Key: []byte("stamp"), Value: value},
	})
}

func readStamp(db *store, table backend.Table) (int, error) {
	v, err := db.View()
	if err != nil {
		return 0, err
	}
	value, found, err := v.Get(table, []byte("stamp"))
	if err := errors.Join(err, v.Close()); err != nil || !found {
		return 0, err
	}
	return strconv.Atoi(string(value))
}

func TestFormatIsPinned(t *testing.T) {
	s, err := open(vfs.NewMem(), "db", backend.Options{})
	must(t, err)
	if got := s.db.FormatMajorVersion(); got != 24 {
		t.Errorf("the format is %d; earlier releases of Rung may not open it", got)
	}
	must(t, s.Close())
}

func TestLossOfPowerKeepsEachLoadWhole(t *testing.T) {
	files, random := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 1))
	s, err := open(files, "db", backend.Options{})
	must(t, err)
	for n := 1; n <= 12; n++ {
		must(t, stamp(s, n, []int{0, memtableSize, minIngested}[n%3]))
		survivor, err := open(files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * (n % 2), RNG: random}), "db", backend.Options{})
		must(t, err)
		first, firstErr := readStamp(survivor, 0)
		last, lastErr := readStamp(survivor, 9)
		must(t, errors.Join(firstErr, lastErr, survivor.Close()))
		if first != n || last != n {
			t.Fatalf("found batches %d and %d after a load of %d", first, last, n)
		}
	}
	must(t, s.Close())
}

func TestFullDiskIsAnErrorAndNotAHang(t *testing.T) {
	var full atomic.Bool
	s, err := open(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if full.Load() && op.Kind == errorfs.OpFileWrite && strings.HasSuffix(op.Path, ".sst") {
			return syscall.ENOSPC
		}
		return nil
	})), "db", backend.Options{})
	must(t, err)
	full.Store(true)
	wantMessage(t, stamp(s, 1, 0), "disk is full")
	wantMessage(t, stamp(s, 2, 0), "disk is full")
	wantMessage(t, s.Close(), "disk is full")
}

func TestDamageIsAnError(t *testing.T) {
	dir := t.TempDir()
	db, err := open(vfs.Default, dir, backend.Options{})
	must(t, err)
	must(t, errors.Join(stamp(db, 1, 0), db.Close()))
	tables, err := filepath.Glob(filepath.Join(dir, "*.sst"))
	must(t, err)
	if len(tables) != 3 {
		t.Fatalf("three tables gave the files %v", tables)
	}
	data, err := os.ReadFile(tables[0])
	must(t, err)
	data[10] ^= 1
	must(t, os.WriteFile(tables[0], data, 0o600))

	db, err = open(vfs.Default, dir, backend.Options{})
	must(t, err)
	_, err = readStamp(db, 0)
	wantMessage(t, err, "checksum")
	wantMessage(t, err, fmt.Sprint(tables[0], " is corrupt"))
	wantMessage(t, db.Close(), fmt.Sprint(tables[0], " is corrupt"))
}

func TestAnOpenDirectoryIsLocked(t *testing.T) {
	dir := t.TempDir()
	db, err := Driver{}.Open(dir, backend.Options{})
	must(t, err)
	for _, readOnly := range []bool{false, true} {
		_, err = Driver{}.Open(dir, backend.Options{ReadOnly: readOnly})
		wantMessage(t, err, "stop the process")
	}
	must(t, db.Close())
}
