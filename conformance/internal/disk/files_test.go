package disk

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/rungkv/rung/modules/core/host"
)

func TestFilesKeepWhatWasSynced(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the disk needs /proc")
	}
	check := func(t *testing.T, errs ...error) {
		t.Helper()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	writeAt := func(f host.File, text string, at int64) error {
		_, err := f.WriteAt([]byte(text), at)
		return err
	}
	for name, test := range map[string]struct {
		do   func(*testing.T, *Disk, host.File)
		want string
	}{
		"a write that is not synced": {func(t *testing.T, _ *Disk, f host.File) { check(t, writeAt(f, "new", 0)) }, "synced"},
		"a write in the middle":      {func(t *testing.T, _ *Disk, f host.File) { check(t, writeAt(f, "X", 2), f.SyncData()) }, "syXced"},
		"a write past the end":       {func(t *testing.T, _ *Disk, f host.File) { check(t, writeAt(f, "X", 7), f.Sync()) }, "synced\x00X"},
		"a truncation":               {func(t *testing.T, _ *Disk, f host.File) { check(t, f.Truncate(2), f.Sync()) }, "sy"},
		"a library's write": {func(t *testing.T, _ *Disk, f host.File) {
			check(t, f.SyncWith(func() error { return f.OS().Truncate(4) }))
		}, "sync"},
		"a sync that fails": {func(t *testing.T, d *Disk, f host.File) {
			check(t, writeAt(f, "new", 0))
			d.Fill(func(path string) bool { return path == "file" })
			if err := f.Sync(); !errors.Is(err, syscall.ENOSPC) || !errors.Is(writeAt(f, "more", 9), syscall.ENOSPC) {
				t.Errorf("a full disk gave %v", err)
			}
		}, "synced"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			d, err := New(dir, Syncs)
			check(t, err)
			open := func(name string, flag int) host.File {
				f, err := d.OpenFile(filepath.Join(dir, name), flag, 0o600)
				check(t, err)
				t.Cleanup(func() { check(t, f.Close()) })
				return f
			}
			f := open("file", os.O_RDWR|os.O_CREATE)
			check(t, writeAt(f, "synced", 0), f.Sync(), open(".", os.O_RDONLY).Sync(), open("unlisted", os.O_RDWR|os.O_CREATE).Sync())
			test.do(t, d, f)
			check(t, d.Drop(KeepNone), d.Close())

			if text, err := os.ReadFile(filepath.Join(dir, "file")); err != nil || string(text) != test.want {
				t.Errorf("the file holds %q (%v), want %q", text, err, test.want)
			}
			if _, err := os.Stat(filepath.Join(dir, "unlisted")); err == nil {
				t.Error("a file outlived the loss of power, though its directory was not synced")
			}
		})
	}
}
