package objectstore_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
)

// onSync is the real disk, with a function that is called in place of each sync.
type onSync func(name string) error

type watchedFile struct {
	host.File
	sync func() error
}

func (f watchedFile) Sync() error { return f.sync() }

func (call onSync) OpenFile(name string, flag int, perm fs.FileMode) (host.File, error) {
	file, err := host.Host{}.OpenFile(name, flag, perm)
	return watchedFile{file, func() error { return call(name) }}, err
}

func TestAnObjectIsSyncedBeforeItsNameAndIsPrivate(t *testing.T) {
	parent := t.TempDir()
	object := filepath.Join(parent, "root/a/b/c")
	var synced []string
	store := open(t, "file://"+parent+"/root", host.Host{Files: onSync(func(name string) error {
		_, err := os.Stat(object)
		name, _, _ = strings.Cut(strings.TrimPrefix(name, parent), "tmp/")
		synced = append(synced, fmt.Sprint(name, " ", err == nil))
		return nil
	})})
	must(t, store.Create(t.Context(), "a/b/c", []byte("data")))
	if want := []string{" false", "/root false", "/root/. false", "/root/a/b true", "/root/a true", "/root true"}; !slices.Equal(synced, want) {
		t.Errorf("synced %q, want %q", synced, want)
	}
	for name, want := range map[string]fs.FileMode{"root": 0o700, "root/a/b": 0o700, "root/a/b/c": 0o600} {
		if info, err := os.Stat(filepath.Join(parent, name)); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
}

func TestAFullDiskLeavesNothingAndFailsAlike(t *testing.T) {
	root := t.TempDir()
	store := open(t, "file://"+root, host.Host{Files: onSync(func(name string) error {
		if name == root {
			return nil
		}
		return &fs.PathError{Op: "sync", Path: name, Err: syscall.ENOSPC}
	})})
	for _, name := range []string{"a/1", "a/2"} {
		expectFailure(t, store.Create(t.Context(), name, []byte("data")), "cannot write to "+root+": no space left on device")
	}
	if left, _ := filepath.Glob(root + "/*/*"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestWhatACrashLeftIsHiddenAndRemovedWhenOld(t *testing.T) {
	root := t.TempDir()
	must(t, os.MkdirAll(root+"/.tmp", 0o700))
	must(t, os.MkdirAll(root+"/empty/folder", 0o700))
	for _, name := range []string{"/.tmp/old", "/.tmp/recent", "/empty/.nfs0001"} {
		must(t, os.WriteFile(root+name, nil, 0o600))
	}
	must(t, os.Chtimes(root+"/.tmp/old", time.Time{}, time.Now().Add(-2*time.Hour)))
	store := open(t, "file://"+root, host.Host{ClockOffset: 24 * time.Hour})
	expectList(t, store, "")
	must(t, store.Create(t.Context(), "a", nil))
	if left, _ := filepath.Glob(root + "/.tmp/*"); !slices.Equal(left, []string{root + "/.tmp/recent"}) {
		t.Errorf("temporary files: %v", left)
	}
}

func TestCreateSurvivesTheRemovalOfItsFolder(t *testing.T) {
	root := t.TempDir()
	var writers sync.WaitGroup
	for writer := range 4 {
		store := open(t, "file://"+root, host.Host{Files: onSync(func(string) error { return nil })})
		writers.Go(func() {
			for range 200 {
				if err := errors.Join(store.Create(t.Context(), fmt.Sprint("a/b/", writer), nil), store.Delete(t.Context(), []string{fmt.Sprint("a/b/", writer)})); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
}

func TestAHungDiskHoldsNoCallerAndFewGoroutines(t *testing.T) {
	root := t.TempDir()
	must(t, os.Mkdir(root+"/.tmp", 0o700))
	synctest.Test(t, func(t *testing.T) {
		var waiting atomic.Int32
		recovered := make(chan struct{})
		store := open(t, "file://"+root, host.Host{Files: onSync(func(string) error {
			waiting.Add(1)
			<-recovered
			return nil
		})})
		for i := range 100 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if err := store.Create(ctx, fmt.Sprint(i), nil); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("create %d: %v", i, err)
			}
			cancel()
		}
		if n := waiting.Load(); n > 16 {
			t.Errorf("%d goroutines wait for the disk", n)
		}
		close(recovered)
		synctest.Wait()
		must(t, store.Create(t.Context(), "later", nil))
		expectList(t, store, "", objectstore.Entry{Name: "later"})
	})
}

func TestAFileInPlaceOfTheDirectoryIsNoEmptyStore(t *testing.T) {
	root := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(root, nil, 0o600))
	for _, err := range everyCall(t.Context(), open(t, "file://"+root, host.Host{}), "a") {
		expectFailure(t, err, "not a directory")
	}
}

func TestNoNameLeadsOutOfTheStore(t *testing.T) {
	store := open(t, "file://"+t.TempDir()+"/root", host.Host{})
	for _, name := range []string{"../a", "/a", "a//b", "a/", ".", ".tmp/a", "a/.b"} {
		for _, err := range everyCall(t.Context(), store, name) {
			expectFailure(t, err, "not a valid name")
		}
	}
}
