package datadir

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir/etcddirtest"
	"github.com/rungkv/rung/modules/server/internal/disk/space"
)

// swapIn replaces only the "member" of a data directory with a restored one.
func swapIn(t *testing.T, path string) string {
	t.Helper()
	member, restored := filepath.Join(path, memberName), etcddirtest.New(t, "3.7", etcddirtest.Restored)
	check(t, errors.Join(os.RemoveAll(member), os.Rename(filepath.Join(restored, memberName), member)))
	return path
}

// convert does what a server's start does with a restored directory.
func convert(t *testing.T, path string) {
	t.Helper()
	if (&Dir{top: path}).etcd("").Exists() {
		if HasCopy(path) {
			t.Fatalf("%s counts as a copy", names(t, path))
		}
		d, err := OpenRestored(path, anyRelease, 0)
		check(t, err)
		stamp := member
		stamp.Storage, stamp.MemberID = inside, 9
		check(t, errors.Join(d.Create(stamp, fill(t, d, "restored")), d.SetEtcdAside(""), d.Close()))
	}
	d := mustOpen(t, path)
	if rows, _ := os.ReadFile(filepath.Join(d.Live().Path(), "rows")); string(rows) != "restored" || d.Stamp().MemberID != 9 || d.HasHistory() || d.BesideEtcd() {
		t.Fatalf("member %s has the rows %q, in %s", d.Stamp().MemberID, rows, names(t, path))
	}
	check(t, d.Close())
}

func TestAConversionOfASwappedMemberSurvivesAKillAtEachStep(t *testing.T) {
	for _, storage := range []version.Version{v37, inside} {
		path := swapIn(t, stopped(t, 7, storage))
		for _, image := range crashImages(t, path, func() { convert(t, path) }) {
			convert(t, image)
			if !nested(storage) {
				expectWhole(t, mustOpen(t, filepath.Join(image, formerName)), 7)
			}
		}
		convert(t, swapIn(t, path))
		if !exists(path, "etcd-member", snapName) || !exists(path, "etcd-member.2", snapName) {
			t.Errorf("two restores have left %s", names(t, path))
		}
	}
}

func TestAConversionIsRefusedBeforeItChangesAnything(t *testing.T) {
	freeSpace = func(string) int64 { return 100 }
	t.Cleanup(func() { freeSpace = space.Free })
	walDir, running := t.TempDir(), copied(t, inside)
	check(t, running.Close())
	for want, path := range map[error]string{
		ErrNoRoom: swapIn(t, stopped(t, 7, v37)), ErrNotEmpty: swapIn(t, withLog(t, 7, walDir)), ErrMixed: swapIn(t, running.Path()),
	} {
		wants, before := anyRelease, contents(t, path)
		if want == ErrNotEmpty {
			wants.WALDir = walDir
		}
		_, err := OpenRestored(path, wants, 101)
		if !errors.Is(err, want) || !errors.Is(PreviewRestored(path, wants, 101), want) || !maps.Equal(before, contents(t, path)) {
			t.Errorf("got %v, want %v and no change", err, want)
		}
	}

	interrupted, err := OpenRestored(etcddirtest.New(t, "3.7", etcddirtest.Restored), anyRelease, 100)
	check(t, err)
	fill(t, interrupted, "12345")
	kill(t, interrupted)
	check(t, PreviewRestored(interrupted.Path(), anyRelease, 105))
}
