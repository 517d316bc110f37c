package pebble

import (
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rungkv/rung/modules/core/backend"
)

// untilWriteWaits returns options whose log closes a channel once a write waits for the disk.
func untilWriteWaits() (backend.Options, <-chan struct{}) {
	waits := make(chan struct{})
	note := sync.OnceFunc(func() { close(waits) })
	log := writerFunc(func(line []byte) {
		if strings.Contains(string(line), "writes wait") {
			note()
		}
	})
	return backend.Options{Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))}, waits
}

type writerFunc func([]byte)

func (w writerFunc) Write(p []byte) (int, error) { w(p); return len(p), nil }

// slowThenFull holds up the tables of compactions until a write waits, and then fails them.
type slowThenFull struct {
	vfs.FS
	waits <-chan struct{}
}

func (f slowThenFull) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == compactionWrites {
		<-f.waits
		return nil, syscall.ENOSPC
	}
	return f.FS.Create(name, category)
}

func TestAWriteThatWaitsForAFullDiskFails(t *testing.T) {
	opts, waits := untilWriteWaits()
	s, err := open(slowThenFull{vfs.NewMem(), waits}, "db", opts)
	must(t, err)
	for n := 0; n < 100 && err == nil; n++ {
		err = stamp(s, n, 0)
	}
	wantMessage(t, err, "disk is full")
	wantMessage(t, s.Defragment(t.Context()), "disk is full")
	s.Size()
	wantMessage(t, s.Close(), "disk is full")
}

func TestAFailureToSyncANewManifestIsAnError(t *testing.T) {
	const dir = "db"
	var opened, marked atomic.Bool
	files := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if opened.Load() && op.Kind == errorfs.OpCreate && strings.Contains(op.Path, "marker.manifest") {
			marked.Store(true)
		}
		if marked.Load() && op.Kind == errorfs.OpFileSync && op.Path == dir {
			return syscall.ENOSPC
		}
		return nil
	}))
	s, err := open(files, dir, backend.Options{})
	must(t, err)
	opened.Store(true)
	// The manifest names each file's first and last key, so long keys fill it.
	key := make([]byte, backend.MaxKeySize)
	for n := 0; n < 1000 && err == nil; n++ {
		key[0], key[1] = byte(n>>8), byte(n)
		err = s.Load([]backend.Row{{Key: key}})
	}
	wantMessage(t, err, "disk is full")
	wantMessage(t, s.Close(), "disk is full")
}

func TestNoFailedChangeLosesWhatWasSynced(t *testing.T) {
	for failing := int64(1); ; failing++ {
		disk := vfs.NewCrashableMem()
		var changes atomic.Int64
		synced, err := syncAndDefragment(t, errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			// Pebble only logs a failure to remove a file.
			if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && op.Kind != errorfs.OpRemove && changes.Add(1) == failing {
				return syscall.EIO
			}
			return nil
		})))
		if changes.Load() < failing {
			must(t, err)
			return
		}
		if err != nil && !errors.Is(err, syscall.EIO) {
			t.Fatalf("change %d failed, and the error does not say how: %v", failing, err)
		}
		for _, left := range []vfs.FS{disk.CrashClone(vfs.CrashCloneCfg{}), disk} {
			s, err := open(left, "db", backend.Options{})
			must(t, err)
			first, errFirst := readStamp(s, 0)
			last, errLast := readStamp(s, 9)
			if err := errors.Join(errFirst, errLast, s.Close()); err != nil || first != last || first < synced {
				t.Fatalf("change %d failed after batch %d was synced, and the tables hold %d and %d: %v", failing, synced, first, last, err)
			}
		}
	}
}

func syncAndDefragment(t *testing.T, files vfs.FS) (synced int, err error) {
	s, err := open(files, "db", backend.Options{})
	if err != nil {
		return 0, err
	}
	for n := 1; n <= 3 && err == nil; n++ {
		// The second load is ingested.
		if err = stamp(s, n, (n+1)%2*minIngested); err == nil {
			synced = n
		}
		if n == 2 && err == nil {
			err = s.Defragment(t.Context())
		}
	}
	return synced, errors.Join(err, s.Close())
}

func TestATableThatCannotBeReadFailsItsCompaction(t *testing.T) {
	disk := vfs.NewMem()
	var broken atomic.Bool
	s, err := open(errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if broken.Load() && op.Kind == errorfs.OpFileReadAt && strings.HasSuffix(op.Path, ".sst") {
			return syscall.EIO
		}
		return nil
	})), "db", backend.Options{})
	must(t, err)
	must(t, errors.Join(stamp(s, 1, 0), stamp(s, 2, 0)))
	broken.Store(true)
	for _, err := range []error{s.Defragment(t.Context()), stamp(s, 3, 0), s.Close()} {
		if !errors.Is(err, syscall.EIO) {
			t.Fatalf("got %v", err)
		}
	}
	s, err = open(disk, "db", backend.Options{})
	must(t, err)
	if n, err := readStamp(s, 0); errors.Join(err, s.Close()) != nil || n != 2 {
		t.Fatalf("the table holds %d: %v", n, err)
	}
}
