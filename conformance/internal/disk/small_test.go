package disk_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rungkv/rung/conformance/internal/disk"
	"github.com/rungkv/rung/internal/cluster"
)

func TestSmallIsFullOnlyForItsOwnProcesses(t *testing.T) {
	dir := t.TempDir()
	small, err := disk.NewSmall(dir, 4<<20)
	if errors.Is(err, os.ErrPermission) || errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = small.Close() }()
	for i, free := range []int64{2 << 20, 1 << 19, 2 << 20} {
		if err := small.Leave(free); err != nil {
			t.Fatal(err)
		}
		exit, err := cluster.Command{
			Path: "sh", Args: []string{"-c", "head -c 1048576 /dev/zero >>file"}, Env: []string{"LC_ALL=C"},
			Dir: dir, Log: filepath.Join(t.TempDir(), "log"), Prepare: small.Attach,
		}.Run(t.Context())
		if full := strings.Contains(exit.Output, "No space"); err != nil || full != (i == 1) {
			t.Fatalf("with %d bytes free: %s, %v", free, exit, err)
		}
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
		t.Errorf("this process sees %v, %v", entries, err)
	}
}
