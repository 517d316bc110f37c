package pebble

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rungkv/rung/modules/core/backend"
)

func TestAFileSpansFewOlderOnesOrNone(t *testing.T) {
	older := func(table backend.Table, last string, size uint64) (f pebble.SSTableInfo) {
		f.Largest.UserKey, f.Size = rowKey(nil, table, []byte(last)), size
		return f
	}
	var rows []backend.Row
	for _, name := range []string{"1a", "1c", "1e", "1g", "1x", "1y", "2a", "2b", "2c"} {
		rows = append(rows, backend.Row{Table: backend.Table(name[0] - '0'), Key: []byte(name[1:])})
	}
	rows[7].Value = make([]byte, fileSize)
	var got []string
	for _, part := range divide(rows, []pebble.SSTableInfo{
		older(1, "h", 1), older(0, "z", 2*maxOverlap), older(1, "b", maxOverlap), older(1, "d", 1), older(3, "a", 1),
	}) {
		got = append(got, fmt.Sprintf("%d %s-%s", part[0].Table, part[0].Key, part[len(part)-1].Key))
	}
	if want := []string{"1 a-c", "1 e-g", "1 x-y", "2 a-b", "2 c-c"}; !slices.Equal(got, want) {
		t.Errorf("the files are %q", got)
	}
}

func TestATableThatOnlyGrowsIsWrittenOnce(t *testing.T) {
	s, err := open(vfs.NewMem(), "db", backend.Options{})
	must(t, err)
	const loads = 5
	for n := range loads {
		must(t, stamp(s, n, minIngested))
	}
	levels, err := s.db.SSTables()
	last := slices.DeleteFunc(levels[len(levels)-1], func(f pebble.SSTableInfo) bool { return f.Size < minIngested })
	if must(t, errors.Join(err, s.Close())); len(last) != loads {
		t.Errorf("the last level has %d of its files", len(last))
	}
}

type withoutLinks struct{ vfs.FS }

func (withoutLinks) Link(string, string) error { return syscall.EPERM }

func TestALargeLoadNeedsNoHardLinks(t *testing.T) {
	disk := vfs.NewCrashableMem()
	s, err := open(withoutLinks{disk}, "db", backend.Options{})
	must(t, err)
	must(t, stamp(s, 1, minIngested))
	survivor, err := open(disk.CrashClone(vfs.CrashCloneCfg{}), "db", backend.Options{})
	must(t, err)
	if n, err := readStamp(survivor, 9); errors.Join(err, survivor.Close(), s.Close()) != nil || n != 1 {
		t.Fatalf("the table holds %d: %v", n, err)
	}
}
