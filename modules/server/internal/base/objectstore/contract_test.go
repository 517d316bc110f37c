package objectstore_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
	"github.com/rungkv/rung/modules/server/internal/base/objectstore/objectstoretest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expectFailure also checks that err is no outcome that a caller would act on, and has no credential.
func expectFailure(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "Hidden") ||
		errors.Is(err, objectstore.ErrExists) || errors.Is(err, objectstore.ErrNotFound) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func tryOpen(t *testing.T, text string, on host.Host, environ ...string) (objectstore.Store, error) {
	t.Helper()
	u, err := objectstore.ParseURL(text)
	must(t, err)
	store, err := objectstore.Open(u, on, environ)
	if err == nil {
		t.Cleanup(store.Close)
	}
	return store, err
}

func open(t *testing.T, text string, on host.Host, environ ...string) objectstore.Store {
	t.Helper()
	store, err := tryOpen(t, text, on, environ...)
	must(t, err)
	return store
}

// everyCall makes one call of each kind, and returns their errors.
func everyCall(ctx context.Context, store objectstore.Store, name string) []error {
	_, badRead := store.Read(ctx, name, 10)
	_, badList := store.List(ctx, name)
	return []error{badRead, badList, store.Create(ctx, name, []byte("data")), store.Delete(ctx, []string{name})}
}

func expectList(t *testing.T, store objectstore.Store, folder string, want ...objectstore.Entry) {
	t.Helper()
	if got, err := store.List(t.Context(), folder); err != nil || !slices.Equal(got, want) {
		t.Errorf("list of %q: got %v, %v, want %v", folder, got, err, want)
	}
}

func expectObject(t *testing.T, store objectstore.Store, name string, limit int64, want []byte) {
	t.Helper()
	if got, err := store.Read(t.Context(), name, limit); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%d bytes of %s: got %.20q (%d), %v, want %.20q (%d)", limit, name, got, len(got), err, want, len(want))
	}
}

func TestMemoryKeepsTheContract(t *testing.T) {
	checkContract(t, 10, func(*testing.T) objectstore.Store { return objectstoretest.NewMemory() })
}

func TestDirectoryKeepsTheContract(t *testing.T) {
	checkContract(t, 10, func(t *testing.T) objectstore.Store {
		return open(t, "file://"+filepath.Join(t.TempDir(), "not", "yet made"), host.Host{})
	})
}

// checkContract takes a number of objects that fills more than one of the store's pages.
func checkContract(t *testing.T, many int, newStore func(*testing.T) objectstore.Store) {
	t.Run("a name is created once", func(t *testing.T) {
		store := newStore(t)
		for _, size := range []int{0, 1, 2 << 20} {
			name, data := fmt.Sprint("a/", size), make([]byte, size)
			_, _ = rand.Read(data) // never fails
			must(t, store.Create(t.Context(), name, data))
			if err := store.Create(t.Context(), name, make([]byte, size+1)); !errors.Is(err, objectstore.ErrExists) {
				t.Errorf("second create of %s: %v", name, err)
			}
			for _, limit := range []int64{0, 1, 1000, int64(size), int64(size) + 1, math.MaxInt64} {
				expectObject(t, store, name, limit, data[:min(limit, int64(size))])
			}
		}
	})
	t.Run("one of many writers wins", func(t *testing.T) {
		store, outcomes := newStore(t), make([]error, 8)
		var writers sync.WaitGroup
		for i := range outcomes {
			writers.Go(func() { outcomes[i] = store.Create(t.Context(), "a/b/c", []byte{byte(i)}) })
		}
		writers.Wait()
		winner := slices.Index(outcomes, nil)
		for i, err := range outcomes {
			if i != winner && !errors.Is(err, objectstore.ErrExists) {
				t.Errorf("writer %d: %v", i, err)
			}
		}
		expectObject(t, store, "a/b/c", 10, []byte{byte(winner)})
	})
	t.Run("folders come and go with their objects", func(t *testing.T) {
		store := newStore(t)
		expectList(t, store, "")
		must(t, store.Delete(t.Context(), []string{"a/missing"}))
		for _, name := range []string{"b", "a/x/1", "a/y z+%é", "a-b", "ab/1"} {
			must(t, store.Create(t.Context(), name, []byte("abc")))
		}
		rest := []objectstore.Entry{{Name: "a-b", Size: 3}, {Name: "ab", Folder: true}, {Name: "b", Size: 3}}
		expectList(t, store, "", append([]objectstore.Entry{{Name: "a", Folder: true}}, rest...)...)
		expectList(t, store, "a", objectstore.Entry{Name: "x", Folder: true}, objectstore.Entry{Name: "y z+%é", Size: 3})
		expectList(t, store, "a/missing")
		for _, name := range []string{"a", "a/missing", "missing/1"} {
			if _, err := store.Read(t.Context(), name, 10); !errors.Is(err, objectstore.ErrNotFound) {
				t.Errorf("read of %s: %v", name, err)
			}
		}
		must(t, store.Delete(t.Context(), nil))
		must(t, store.Delete(t.Context(), []string{"a/x/1", "a/missing", "a/y z+%é"}))
		expectList(t, store, "", rest...)
		must(t, store.Create(t.Context(), "a/x/1", nil))
	})
	t.Run("many objects", func(t *testing.T) {
		store := newStore(t)
		var names []string
		var want []objectstore.Entry
		for i := range many {
			names, want = append(names, fmt.Sprintf("a/%05d", i)), append(want, objectstore.Entry{Name: fmt.Sprintf("%05d", i)})
			must(t, store.Create(t.Context(), names[i], nil))
		}
		expectList(t, store, "a", want...)
		must(t, store.Delete(t.Context(), names))
		expectList(t, store, "")
	})
	t.Run("an ended context fails each call", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for i, err := range everyCall(ctx, newStore(t), "a") {
			if !errors.Is(err, context.Canceled) {
				t.Errorf("call %d: %v", i, err)
			}
		}
	})
}
