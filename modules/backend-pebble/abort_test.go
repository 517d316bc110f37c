package pebble

import (
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rungkv/rung/modules/core/backend"
)

// wantAbort runs fill in a process of its own, which must end with a word of the
// full disk.
func wantAbort(t *testing.T, fill func()) {
	t.Helper()
	const child = "RUNG_TEST_ABORT"
	if os.Getenv(child) != "" {
		fill()
		return
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	cmd.Env = append(os.Environ(), child+"=1")
	out, err := cmd.CombinedOutput()
	if said := string(out); cmd.ProcessState.ExitCode() != 1 || !strings.Contains(said, "cannot go on") || !strings.Contains(said, "disk is full") {
		t.Fatalf("the process ended with %v:\n%.2000s", err, out)
	}
}

func TestAWriteThatWaitsForAFullDiskEndsTheProcess(t *testing.T) {
	wantAbort(t, func() {
		var s *store
		files := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind != errorfs.OpCreate || !strings.HasSuffix(op.Path, ".sst") {
				return nil
			}
			// The disk is slow until a write waits for it, and then full.
			for range time.Tick(10 * time.Millisecond) {
				if s.health.stalled.Load() != nil {
					break
				}
			}
			return syscall.ENOSPC
		}))
		var err error
		s, err = open(files, "db", backend.Options{})
		must(t, err)
		for n := range 100 {
			must(t, stamp(s, n, memtableSize/4))
		}
	})
}

func TestAFailureToSyncANewManifestEndsTheProcess(t *testing.T) {
	wantAbort(t, func() {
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
		for n := range 1000 {
			b, err := s.Batch()
			must(t, err)
			key[0], key[1] = byte(n>>8), byte(n)
			must(t, b.Put(0, key, nil))
			must(t, b.Commit())
			must(t, s.Sync())
		}
	})
}
