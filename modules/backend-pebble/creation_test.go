package pebble

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rungkv/rung/modules/core/backend"
)

func TestADirectoryThatHasLostFilesIsNotTakenForANewOne(t *testing.T) {
	for _, lost := range [][]string{{"marker.manifest.*"}, {"marker.*"}, {"marker.*", "*.sst"}} {
		dir := t.TempDir()
		db, err := open(vfs.Default, dir, backend.Options{})
		must(t, err)
		must(t, errors.Join(stamp(db, 1, 0), db.Close()))
		for _, pattern := range lost {
			names, _ := filepath.Glob(filepath.Join(dir, pattern))
			for _, name := range names {
				must(t, os.Remove(name))
			}
		}
		before, _ := os.ReadDir(dir)
		for _, readOnly := range []bool{true, false} {
			db, err := Driver{}.Open(dir, backend.Options{ReadOnly: readOnly})
			if err == nil {
				t.Errorf("without %s it opens, with ReadOnly %t", lost, readOnly)
				must(t, db.Close())
				continue
			}
			wantMessage(t, err, "corrupt or incomplete")
		}
		for _, entry := range before {
			if _, err := os.Stat(filepath.Join(dir, entry.Name())); err != nil {
				t.Errorf("without %s: %v", lost, err)
			}
		}
	}
}
