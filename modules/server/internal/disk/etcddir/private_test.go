package etcddir

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/rungkv/rung/modules/server/internal/disk/etcddir/etcddirtest"
)

func TestTheBarKeepsItsAttempt(t *testing.T) {
	d := Dir{Path: t.TempDir()}
	for _, step := range []struct {
		do      func() error
		attempt uint64
		barred  bool
	}{
		{d.Unbar, 0, false},
		{func() error { return d.Bar(7) }, 7, true},
		{d.EnsureBarred, 7, true},
		{func() error { return os.Truncate(d.barPath(), 0) }, 0, true},
		{d.Unbar, 0, false},
		{d.EnsureBarred, 0, true},
	} {
		check(t, step.do())
		if attempt, barred, err := d.Barred(); attempt != step.attempt || barred != step.barred || err != nil {
			t.Fatalf("got %d, %t, %v; want %+v", attempt, barred, err, step)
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
