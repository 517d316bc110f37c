package pebble

import (
	"errors"
	"strings"
	"syscall"
	"testing"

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
