package pebble

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rungkv/rung/modules/core/backend"
)

func TestAFullDiskDuringCreationIsAnError(t *testing.T) {
	const dir = "state"
	marked := false
	files := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		marked = marked || op.Kind == errorfs.OpCreate && strings.Contains(op.Path, "marker.format-version")
		if marked && op.Kind == errorfs.OpFileSync && op.Path == dir {
			return syscall.ENOSPC
		}
		return nil
	}))
	if _, err := open(files, dir, backend.Options{}); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("got %v", err)
	}
}

func TestOpenDoesNotWaitForACompactionThatIsDue(t *testing.T) {
	const dir = "state"
	files := vfs.NewMem()
	db, err := pebble.Open(dir, &pebble.Options{
		FS: files, FormatMajorVersion: format, DisableAutomaticCompactions: true, L0StopWritesThreshold: 100,
	})
	must(t, err)
	for range 16 {
		must(t, db.Set([]byte{1, 'k'}, nil, pebble.NoSync))
		must(t, db.Flush())
	}
	must(t, db.Close())

	// No table can be written until Open has returned.
	opened := make(chan struct{})
	slow := errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".sst") {
			select {
			case <-opened:
			case <-time.After(time.Minute):
				t.Error("Open waits for a compaction")
			}
		}
		return nil
	}))
	s, err := open(slow, dir, backend.Options{})
	close(opened)
	must(t, err)
	defer func() { must(t, s.Close()) }()

	// Pebble would shun the files of a failed compaction for a while.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		m := s.db.Metrics()
		if m.Compact.FailedCount > 0 || time.Now().After(deadline) {
			t.Fatalf("the compaction did not follow:\n%s", m)
		}
		if m.Levels[0].TablesCount == 0 {
			return
		}
	}
}
