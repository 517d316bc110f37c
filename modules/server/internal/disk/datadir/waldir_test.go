package datadir

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
)

const segment = "0000000000000001.seg"

// withLog makes a stopped member whose log holds its ID, in walDir if that is not empty.
func withLog(t *testing.T, id consensus.ID, walDir string) (path string) {
	t.Helper()
	d, stamp := mustOpen(t, filepath.Join(t.TempDir(), "data")), member
	stamp.MemberID = id
	check(t, d.Create(stamp, fill(t, d, "rows")))
	check(t, os.WriteFile(filepath.Join(d.LogPath(), segment), []byte(id.String()), 0o600))
	check(t, d.Close())
	check(t, start(d.Path(), walDir))
	return d.Path()
}

// start does to a directory what a server's start does, and closes it.
func start(path, walDir string) error {
	d, err := Open(path, Wants{Range: anyRelease.Range, WALDir: walDir})
	if err != nil {
		return err
	}
	_, err = d.MoveLog(walDir)
	return errors.Join(err, d.Close())
}

func expectLog(t *testing.T, path string, id consensus.ID) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(path, logName, segment)); string(got) != id.String() {
		t.Errorf("the log of %s holds %q, %v; want %s", path, got, err, id)
	}
}

func expectOtherLog(t *testing.T, path, walDir, guarded string) {
	t.Helper()
	before := contents(t, guarded)
	if err := start(path, walDir); !errors.Is(err, ErrOtherLog) {
		t.Errorf("with --wal-dir=%q: got %v, want %v", walDir, err, ErrOtherLog)
	}
	if !maps.Equal(before, contents(t, guarded)) {
		t.Errorf("with --wal-dir=%q, %s was changed", walDir, guarded)
	}
}

func TestAnInterruptedMoveSparesALogThatCameSince(t *testing.T) {
	disk, first := t.TempDir(), withLog(t, 1, "")
	check(t, os.Symlink(filepath.Join(disk, logName), filepath.Join(first, nextLogName)))
	withLog(t, 2, disk)
	expectOtherLog(t, first, disk, disk)
	expectLog(t, first, 1)
}

func TestAnInterruptedMoveLeavesNoCopyBehind(t *testing.T) {
	for _, note := range []string{nextLogName, formerLogName} {
		disk, other := t.TempDir(), t.TempDir()
		path := withLog(t, 1, disk)
		check(t, os.CopyFS(other, os.DirFS(disk)))
		check(t, os.Symlink(filepath.Join(other, logName), filepath.Join(path, note)))
		check(t, start(path, ""))
		if exists(other, logName) || present(filepath.Join(path, note)) {
			t.Errorf("the copy that %s names is still there", note)
		}
		check(t, os.Symlink(filepath.Join(disk, logName), filepath.Join(path, note)))
		check(t, start(path, ""))
		expectLog(t, path, 1)
	}
}

// openWatcher is told of each file before it is opened. A directory is opened to be synced.
type openWatcher func(name string)

func (tell openWatcher) OpenFile(name string, flag int, perm fs.FileMode) (host.File, error) {
	tell(name)
	return host.Host{}.OpenFile(name, flag, perm)
}

func TestAFormerLogIsDurablyGoneBeforeItsLink(t *testing.T) {
	disk := t.TempDir()
	path, synced := withLog(t, 1, disk), false
	d, err := Open(path, Wants{Range: anyRelease.Range, Files: openWatcher(func(name string) {
		synced = synced || name == disk && !exists(disk, logName) && present(filepath.Join(path, formerLogName))
	})})
	check(t, err)
	_, err = d.MoveLog(path)
	if check(t, errors.Join(err, d.Close())); !synced {
		t.Error("the --wal-dir was not synced between the deletion of its log and that of the link")
	}
}

// forbidden is a directory that the member's user may not open.
type forbidden string

func (dir forbidden) OpenFile(name string, flag int, perm fs.FileMode) (host.File, error) {
	if name == string(dir) {
		return nil, fs.ErrPermission
	}
	return host.Host{}.OpenFile(name, flag, perm)
}

func TestAMoveToAForbiddenDirectoryBlocksNoLaterStart(t *testing.T) {
	disk, path := t.TempDir(), withLog(t, 1, "")
	check(t, os.Symlink(filepath.Join(disk, logName), filepath.Join(path, nextLogName)))
	d, err := Open(path, Wants{Range: anyRelease.Range, Files: forbidden(disk)})
	check(t, err)
	_, err = d.MoveLog("")
	check(t, errors.Join(err, d.Close()))
	if present(filepath.Join(path, nextLogName)) {
		t.Error("the link to the forbidden directory is still there")
	}
}

func TestAnotherMembersDiskIsRefused(t *testing.T) {
	disk, other := t.TempDir(), t.TempDir()
	path := withLog(t, 1, disk)
	withLog(t, 2, other)
	check(t, os.RemoveAll(filepath.Join(disk, logName)))
	expectOtherLog(t, path, other, other)

	check(t, os.Rename(filepath.Join(other, logName), filepath.Join(disk, logName)))
	expectOtherLog(t, path, "", disk)
	expectOtherLog(t, path, disk, disk)
}

func TestACopyNeedsALogOfItsOwn(t *testing.T) {
	disk, second, copied := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "copy")
	original := withLog(t, 1, disk)
	check(t, os.CopyFS(copied, os.DirFS(original)))
	for _, walDir := range []string{"", disk, second, copied} {
		expectOtherLog(t, copied, walDir, disk)
	}

	check(t, os.CopyFS(second, os.DirFS(disk)))
	check(t, start(copied, second))
	check(t, start(original, disk))
	expectLog(t, original, 1)
	expectLog(t, copied, 1)
	if SameFile(filepath.Join(original, logName), filepath.Join(copied, logName)) {
		t.Error("the two directories share a log")
	}
}

func TestACopyThatCannotSeeItsOriginalFindsTheLogLocked(t *testing.T) {
	disk, copied := t.TempDir(), filepath.Join(t.TempDir(), "copy")
	running := mustOpen(t, withLog(t, 1, disk))
	check(t, os.CopyFS(copied, os.DirFS(running.Path())))
	check(t, os.WriteFile(filepath.Join(disk, logName, running.logUserName()), []byte("/in/another/container"), 0o600))
	if err := start(copied, ""); !errors.Is(err, ErrInUse) {
		t.Errorf("got %v, want %v", err, ErrInUse)
	}
}

func TestARenamedDirectoryKeepsItsLog(t *testing.T) {
	path, disk := withLog(t, 1, t.TempDir()), t.TempDir()
	check(t, os.Rename(path, path+".renamed"))
	check(t, start(path+".renamed", ""))
	check(t, os.CopyFS(path, os.DirFS(path+".renamed")))
	expectOtherLog(t, path, disk, disk)
	expectLog(t, path+".renamed", 1)
}

func TestTheLogStaysHomeUnderAnotherName(t *testing.T) {
	path, links := withLog(t, 1, ""), t.TempDir()
	check(t, os.Symlink(path, filepath.Join(links, "data")))
	check(t, os.Symlink(filepath.Join(path, logName), filepath.Join(links, "wal")))
	for _, walDir := range []string{"data", "data/log", "data/scratch/wal", "wal"} {
		check(t, start(path, filepath.Join(links, walDir)))
		expectLog(t, path, 1)
		if _, err := os.Readlink(filepath.Join(path, logName)); err == nil {
			t.Fatalf("--wal-dir=%s moved the log", walDir)
		}
	}
}
