package copying

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// watching runs a test on a fake clock, with the watched files a, b and c.
func watching(t *testing.T, test func(t *testing.T, w *Watcher, dir string)) {
	synctest.Test(t, func(t *testing.T) {
		w, dir := new(Watcher), t.TempDir()
		for _, name := range []string{"a", "b", "c"} {
			check(t, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o600))
		}
		defer w.Close()
		defer w.Watch(dir)()
		test(t, w, dir)
	})
}

func expectFiles(t *testing.T, w *Watcher, dir, want string) {
	t.Helper()
	synctest.Wait()
	entries, err := w.ReadDir(dir)
	check(t, err)
	got := ""
	for _, e := range entries {
		got += e.Name()
	}
	if got != want {
		t.Fatalf("the files are %q, want %q", got, want)
	}
}

func beginCopy(t *testing.T, dir string) {
	t.Helper()
	_, errList := os.ReadDir(dir)
	_, errRead := os.ReadFile(filepath.Join(dir, "c"))
	check(t, errors.Join(errList, errRead))
}

func TestADeletionWaitsOnlyForACopy(t *testing.T) {
	watching(t, func(t *testing.T, w *Watcher, dir string) {
		expectFiles(t, w, dir, "abc")
		check(t, errors.Join(w.SyncDir(dir), os.WriteFile(filepath.Join(dir, "c"), nil, 0o600), w.Remove(filepath.Join(dir, "a"))))
		expectFiles(t, w, dir, "bc")

		// The second copy lists the file while it waits for the first.
		for range 2 {
			beginCopy(t, dir)
			check(t, w.Remove(filepath.Join(dir, "b")))
			time.Sleep(minCopyTime - time.Second)
			expectFiles(t, w, dir, "bc")
		}
		time.Sleep(2 * time.Second)
		expectFiles(t, w, dir, "c")
	})
}

func TestAProgramThatOnlyListsHoldsNothingUp(t *testing.T) {
	watching(t, func(t *testing.T, w *Watcher, dir string) {
		for i := range 6 {
			_, err := os.ReadDir(dir)
			if check(t, err); i == 0 {
				check(t, w.Remove(filepath.Join(dir, "a")))
				expectFiles(t, w, dir, "abc")
			}
			time.Sleep(firstOpenTime / 2)
		}
		expectFiles(t, w, dir, "bc")
	})
}

func TestWhatWaitsIsBounded(t *testing.T) {
	watching(t, func(t *testing.T, w *Watcher, dir string) {
		a, b := filepath.Join(dir, "a"), filepath.Join(dir, "b")
		check(t, os.Truncate(a, maxWaitingBytes)) // it is sparse
		beginCopy(t, dir)
		check(t, errors.Join(w.Remove(a), w.Remove(b)))
		expectFiles(t, w, dir, "bc")
		for range maxWait/time.Second + 1 {
			beginCopy(t, dir)
			time.Sleep(time.Second)
		}
		expectFiles(t, w, dir, "c")
	})
}

func TestFilesDoNotPileUpUnderOneCopyAfterAnother(t *testing.T) {
	watching(t, func(t *testing.T, w *Watcher, dir string) {
		a := filepath.Join(dir, "a")
		check(t, os.Truncate(a, ampleBytes+1)) // it is sparse
		open := func() {
			file, err := os.Open(a)
			check(t, errors.Join(err, file.Close()))
		}
		beginCopy(t, dir)
		open() // this is the engine
		check(t, w.Remove(a))
		expectFiles(t, w, dir, "abc")
		open()
		beginCopy(t, dir)
		time.Sleep(time.Second)
		expectFiles(t, w, dir, "abc")
		open()
		time.Sleep(time.Second)
		expectFiles(t, w, dir, "bc")
	})
}

func TestAFileIsBeingReadWhileItIsOpen(t *testing.T) {
	watching(t, func(t *testing.T, w *Watcher, dir string) {
		path := filepath.Join(dir, "a")
		file, err := os.Open(path)
		check(t, err)
		during := w.Reading(path)
		check(t, file.Close())
		if after := w.Reading(path); !during || after {
			t.Errorf("it is being read: %t while open, %t after", during, after)
		}
	})
}
