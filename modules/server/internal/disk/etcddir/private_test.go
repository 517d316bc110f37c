package etcddir

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/rungkv/rung/modules/server/internal/disk/etcddir/etcddirtest"
)

func TestAnyFileOfTheBarsNameBars(t *testing.T) {
	d := Dir{Path: t.TempDir()}
	for i, step := range []struct {
		do     func() error
		barred bool
	}{
		{d.Unbar, false},
		{d.Bar, true},
		{func() error { return os.Truncate(d.barPath(), 0) }, true},
		{d.Bar, true},
		{d.Unbar, false},
	} {
		check(t, step.do())
		if barred, err := d.Barred(); barred != step.barred || err != nil {
			t.Fatalf("after step %d: %t, %v", i, barred, err)
		}
	}
}

func TestThePrivateDirectoryLeadsToEtcdsData(t *testing.T) {
	d := recorded(t, "3.7", etcddirtest.Ran)
	if record, err := d.Record(); record != nil || err != nil {
		t.Fatalf("a first record: %q, %v", record, err)
	}
	// A copy has followed the link, and widened the mode.
	stale := filepath.Join(d.privatePath(), memberName)
	check(t, errors.Join(d.SaveRecord([]byte("kept")), os.Remove(stale), os.Mkdir(stale, 0o700), os.Chmod(d.privatePath(), 0o770)))
	path, err := d.Private()
	check(t, err)
	info, err := os.Stat(path)
	check(t, err)
	if record, _ := d.Record(); string(record) != "kept" || info.Mode().Perm() != dirMode || mustFind(t, Dir{Path: path}).MemberID == 0 {
		t.Errorf("the record is %q, and the mode %s", record, info.Mode())
	}
	check(t, d.RemovePrivate())
	mustFind(t, d)

	path, err = Dir{Path: filepath.Join(t.TempDir(), "joins")}.Private()
	check(t, errors.Join(err, os.Mkdir(filepath.Join(path, memberName, snapName), 0o700)))
}
