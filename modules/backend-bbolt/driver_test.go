package bbolt

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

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

// openIdle opens a store without its background audit.
func openIdle(t *testing.T, dir string) *store {
	t.Helper()
	b, err := openBase(nil, dir, false)
	must(t, err)
	return idleStore(dir, b)
}

func idleStore(dir string, b *base) *store {
	return newStore(dir, b, backend.Options{ReadOnly: true, Logger: slog.New(slog.DiscardHandler)})
}

func put(s *store, key, size int) error {
	return s.Load([]backend.Row{{Table: 1, Key: []byte(strconv.Itoa(key)), Value: make([]byte, size)}})
}

func TestAFailedWriteOutIsFinalAndLeavesViewsWhole(t *testing.T) {
	s := openIdle(t, t.TempDir())
	s.latest.file.db.MaxSize = 2 * growthStep
	must(t, put(s, 1, 1))
	wantMessage(t, put(s, 2, 4*growthStep), "outgrown")
	wantMessage(t, put(s, 3, 1), "outgrown")
	if _, found, err := s.latest.Get(1, []byte("1")); !found || err != nil {
		t.Errorf("Get gave %t, %v", found, err)
	}
	wantMessage(t, s.Close(), "outgrown")
}

func TestWriteOutsDuringADefragmentationReachTheNewFile(t *testing.T) {
	s := openIdle(t, t.TempDir())
	for key := 2; key <= 4; key++ {
		must(t, put(s, key, rewriteStep))
	}
	temp, err := createTemp(s.files, s.dir, 0)
	must(t, err)
	r := &rewrite{to: temp}
	if over, err := s.advance(t.Context(), r); over {
		t.Fatalf("one step ended the rewrite: %v", err)
	}
	// The copy stands between keys 2 and 3.
	for key := 1; key <= 5; key++ {
		must(t, put(s, key, key))
	}
	if over, err := s.advance(t.Context(), r); !over || err != nil {
		t.Fatalf("the last step gave %t, %v", over, err)
	}
	for key := 1; key <= 5; key++ {
		if value, _, err := s.latest.Get(1, []byte(strconv.Itoa(key))); len(value) != key || err != nil {
			t.Errorf("key %d has %d bytes, %v", key, len(value), err)
		}
	}
	must(t, errors.Join(temp.release(), s.Close()))
}

func TestDamageIsAnError(t *testing.T) {
	page := os.Getpagesize()
	for name, damage := range map[string]func([]byte) []byte{
		"empty":      func([]byte) []byte { return nil },
		"truncated":  func(data []byte) []byte { return data[:4*page] },
		"meta pages": func(data []byte) []byte { clear(data[:2*page]); return data },
		"tree pages": func(data []byte) []byte { clear(data[2*page:]); return data },
	} {
		t.Run(name, func(t *testing.T) {
			s := openIdle(t, t.TempDir())
			must(t, errors.Join(put(s, 1, 10*page), s.Close()))
			path := filepath.Join(s.dir, fileName)
			data, err := os.ReadFile(path)
			must(t, err)
			must(t, os.WriteFile(path, damage(data), 0o600))
			_, err = Driver{}.Open(s.dir, backend.Options{})
			wantMessage(t, err, "corrupt")
		})
	}
}

func TestAnOpenFileIsLocked(t *testing.T) {
	s := openIdle(t, t.TempDir())
	_, err := Driver{}.Open(s.dir, backend.Options{ReadOnly: true})
	wantMessage(t, err, "stop the process")
	must(t, s.Close())
}
