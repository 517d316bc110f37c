package datadir

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
)

// used returns an open directory that has all of a member's files.
func used(t *testing.T, id consensus.ID, storage version.Version) *Dir {
	t.Helper()
	return use(t, mustOpen(t, filepath.Join(t.TempDir(), "data")), id, storage)
}

func use(t *testing.T, d *Dir, id consensus.ID, storage version.Version) *Dir {
	t.Helper()
	stamp := member
	stamp.MemberID, stamp.Storage = id, storage
	check(t, d.Create(stamp, fill(t, d, id.String())))
	check(t, os.WriteFile(filepath.Join(d.LogPath(), segment), []byte(id.String()), 0o600))
	_, errBoot := d.NextBoot(0)
	_, errHistory := d.LoadHistory()
	check(t, errors.Join(errBoot, errHistory, d.SetForced(true)))
	return d
}

func stopped(t *testing.T, id consensus.ID, storage version.Version) (path string) {
	t.Helper()
	d := used(t, id, storage)
	check(t, d.Close())
	return d.Path()
}

// expectWhole checks that d has what [used] wrote, in the layout of its storage version.
func expectWhole(t *testing.T, d *Dir, id consensus.ID) {
	t.Helper()
	rows, _ := os.ReadFile(filepath.Join(d.Live().Path(), "rows"))
	if _, forced := d.Forced(); string(rows) != id.String() || d.Stamp().MemberID != id || !forced || !d.HasHistory() {
		t.Fatalf("member %s has the rows %q, or lacks a file", d.Stamp().MemberID, rows)
	}
	expectLog(t, d.Path(), id)
	entries, err := os.ReadDir(d.Path())
	check(t, err)
	for _, e := range entries {
		if shortcut := isShortcut(d.outer(e.Name())); e.Name() != memberName && shortcut != nested(d.StorageVersion()) {
			t.Fatalf("at %s, %s is a shortcut: %t", d.StorageVersion(), e.Name(), shortcut)
		}
	}
	if !isFile(d.outer(memberName)) && !isFile(d.inner(snapName)) {
		t.Fatal("nothing makes etcd exit")
	}
}

func replaceExchange(t *testing.T, with func(a, b string) error) {
	exchange = with
	t.Cleanup(func() { exchange = exchangeNames })
}

func TestTheLayoutFollowsTheStorageVersionAndSurvivesAKillAtEachStep(t *testing.T) {
	for name, real := range map[string]func(a, b string) error{
		"with exchange": exchangeNames, "without": func(_, _ string) error { return errors.ErrUnsupported },
	} {
		t.Run(name, func(t *testing.T) {
			d := used(t, 7, v37)
			var images []string
			keepImage := func() {
				images = append(images, t.TempDir())
				check(t, os.CopyFS(images[len(images)-1], os.DirFS(d.Path())))
			}
			replaceExchange(t, func(a, b string) error {
				keepImage()
				defer keepImage()
				return real(a, b)
			})
			for _, v := range []version.Version{inside, v37, inside} {
				check(t, d.SetStorageVersion(v))
				expectWhole(t, d, 7)
			}
			exchange = real
			for _, image := range images {
				before := contents(t, image)
				offline, err := OpenExisting(nil, image)
				check(t, err)
				check(t, errors.Join(offline.Check(anyRelease), offline.Close()))
				if !maps.Equal(before, contents(t, image)) || offline.StorageVersion() != inside {
					t.Fatalf("reading changed %v, or a release that knows one layout would open it", before)
				}
				reopened := mustOpen(t, image)
				expectWhole(t, reopened, 7)
				check(t, reopened.SetStorageVersion(v37))
				expectWhole(t, reopened, 7)
			}
		})
	}
}

func TestAnEnginesPathHoldsWhileTheLayoutChanges(t *testing.T) {
	d := used(t, 7, v37)
	if err := exchangeNames(t.TempDir(), t.TempDir()); err != nil {
		t.Skipf("this file system cannot exchange two names: %v", err)
	}
	var done atomic.Bool
	var engine sync.WaitGroup
	defer engine.Wait()
	defer done.Store(true)
	rows := filepath.Join(d.Live().Path(), "rows")
	engine.Go(func() {
		for !done.Load() {
			if _, err := os.Stat(rows); err != nil {
				t.Error(err)
				return
			}
		}
	})
	for range 5 {
		check(t, errors.Join(d.SetStorageVersion(inside), d.SetStorageVersion(v37)))
	}
}

func TestMemberIsAllOfTheData(t *testing.T) {
	first, second := stopped(t, 1, inside), used(t, 2, inside)
	former, err := second.SwitchToSnapshot(fill(t, second, "2"), 0, inside)
	check(t, errors.Join(err, second.Remove(former), second.Close()))
	in := func(path string) string { return filepath.Join(path, memberName) }

	aside := filepath.Join(first, "member.old")
	check(t, os.Rename(in(first), aside))
	for _, open := range []func(string) (*Dir, error){
		func(p string) (*Dir, error) { return Open(p, anyRelease) },
		func(p string) (*Dir, error) { return OpenNew(nil, p) },
	} {
		d, err := open(first)
		check(t, err)
		if !d.Empty() || d.HasHistory() {
			t.Fatal("something outlived its member directory")
		}
		kill(t, d)
		if exists(aside) {
			check(t, os.Rename(aside, in(filepath.Dir(first))))
		}
	}

	// A restore was killed there, and another member's data is put in.
	check(t, errors.Join(os.Remove(in(first)), os.Rename(in(second.Path()), in(first))))
	expectWhole(t, mustOpen(t, first), 2)
	check(t, os.Rename(in(filepath.Dir(first)), in(second.Path())))
	running := mustOpen(t, second.Path())
	expectWhole(t, running, 1)

	elsewhere := t.TempDir()
	check(t, os.Rename(in(second.Path()), in(elsewhere)))
	if _, err := Open(elsewhere, anyRelease); !errors.Is(err, ErrInUse) {
		t.Errorf("the data of a running member: %v", err)
	}
	if _, err := running.NextBoot(0); !errors.Is(err, ErrMixed) {
		t.Errorf("a stamp without its data: %v", err)
	}
}

func TestADirectoryWithNoDataIsNew(t *testing.T) {
	for _, folder := range []string{"lost+found", "fixtures/peer", memberName} {
		path := t.TempDir()
		check(t, os.MkdirAll(filepath.Join(path, folder), 0o700))
		d, err := OpenNew(nil, path)
		check(t, err)
		check(t, errors.Join(d.Create(member, fill(t, d, "rows")), d.SetStorageVersion(inside), d.SetStorageVersion(v37)))
		if !exists(path, folder) {
			t.Errorf("%s has gone", folder)
		}
	}
}

func TestTheOperatorsLinksAndFilesMoveAlong(t *testing.T) {
	path := stopped(t, 7, v37)
	log := filepath.Join(path, logName)
	check(t, errors.Join(os.Rename(log, filepath.Join(path, "..", "disk")), os.Symlink("../disk", log)))
	d := mustOpen(t, path)
	check(t, d.SetStorageVersion(inside))
	expectWhole(t, d, 7)

	check(t, errors.Join(os.WriteFile(d.inner("notes"), nil, 0o600), os.WriteFile(d.outer("notes"), nil, 0o600)))
	if err := d.SetStorageVersion(v37); err == nil || !strings.Contains(err.Error(), "in the way") {
		t.Fatalf("two files of one name: %v", err)
	}
	check(t, errors.Join(os.Remove(d.outer("notes")), d.SetStorageVersion(v37)))
	expectWhole(t, d, 7)
	if !exists(path, "notes") {
		t.Error("the operator's file has gone")
	}
}

func TestAPartlyMovedDirectoryIsRefused(t *testing.T) {
	in := func(path string, elem ...string) string {
		return filepath.Join(slices.Concat([]string{path, memberName}, elem)...)
	}
	swap := func(storage version.Version) func(string) error {
		return func(path string) error {
			return errors.Join(os.RemoveAll(in(path)), os.Rename(in(stopped(t, 8, storage)), in(path)))
		}
	}
	etcd := func(path string) error {
		return errors.Join(os.RemoveAll(in(path)), os.MkdirAll(in(path, "snap"), 0o700))
	}
	for i, tc := range []struct {
		storage version.Version
		script  func(path string) error
		below   string
		want    error
	}{
		{v37, func(path string) error { return os.Remove(in(path)) }, "", ErrMixed},
		{v37, func(path string) error { return errors.Join(os.Remove(in(path)), os.Mkdir(in(path), 0o700)) }, "", ErrMixed},
		{v37, swap(v37), "", ErrMixed},
		{v37, swap(inside), "", ErrMixed},
		{v37, etcd, "", ErrMixed},
		{v37, func(path string) error {
			archive, err := os.ReadFile(in(path))
			d := mustOpen(t, path)
			_, errBoot := d.NextBoot(0)
			return errors.Join(err, errBoot, d.Close(), os.WriteFile(in(path), archive, 0o600))
		}, "", ErrMixed},
		{v37, nil, memberName, ErrNotTheTop},
		{inside, nil, memberName, ErrNotTheTop},
		{inside, etcd, "", ErrEtcd},
		{inside, swap(v37), "", ErrDamaged},
		{inside, func(path string) error { return os.Remove(in(path, stampName)) }, "", ErrDamaged},
		{inside, func(path string) error { return os.Remove(in(path, snapName)) }, "", ErrMixed},
		{inside, func(path string) error { return errors.Join(os.RemoveAll(in(path)), os.Symlink(t.TempDir(), in(path))) }, "", ErrNotEmpty},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			path := stopped(t, 7, tc.storage)
			if tc.script != nil {
				check(t, tc.script(path))
			}
			before := contents(t, path)
			if _, err := Open(filepath.Join(path, tc.below), anyRelease); !errors.Is(err, tc.want) {
				t.Errorf("got %v, want %v", err, tc.want)
			}
			if _, err := Preview(filepath.Join(path, tc.below), anyRelease); !errors.Is(err, tc.want) {
				t.Errorf("the preview gives %v, want %v", err, tc.want)
			}
			if !maps.Equal(before, contents(t, path)) {
				t.Error("the refusal changed the directory")
			}
		})
	}
}

func TestWhatTheReleasesLeaveAsMemberIsAccepted(t *testing.T) {
	for name, leave := range map[string]func(d *Dir) error{
		"nothing":              func(d *Dir) error { return os.Remove(d.outer(historyName)) },
		"a notice":             func(d *Dir) error { return os.WriteFile(d.outer(memberName), []byte("This is"), 0o600) },
		"an empty directory":   func(d *Dir) error { return os.Mkdir(d.outer(memberName), 0o700) },
		"a start that is past": func(d *Dir) error { return d.writeMemberFile(record{Stamp: d.Stamp()}) },
	} {
		t.Run(name, func(t *testing.T) {
			d := used(t, 7, v37)
			r := d.current()
			r.MemberFile = false
			stamp, err := r.encode()
			check(t, errors.Join(err, d.Close(), d.writeSynced(d.outer(stampName), stamp), os.Remove(d.outer(memberName)), leave(d)))
			if !isFile(mustOpen(t, d.Path()).outer(memberName)) {
				t.Error("nothing makes etcd exit")
			}
		})
	}

	path := stopped(t, 7, v37)
	check(t, os.Truncate(filepath.Join(path, memberName), 0)) // as the refusal advises
	expectWhole(t, mustOpen(t, path), 7)
}

func TestAPreviewNeedsNoLock(t *testing.T) {
	running := used(t, 7, inside)
	if empty, err := Preview(running.Path(), anyRelease); empty || err != nil {
		t.Errorf("a running member's directory: %t, %v", empty, err)
	}
	if _, err := Preview(running.Path(), Wants{Range: version.Range{Oldest: v34, Newest: v37}}); !errors.Is(err, ErrTooNew) {
		t.Errorf("for an older binary: %v", err)
	}
	missing := filepath.Join(t.TempDir(), "data")
	if empty, err := Preview(missing, anyRelease); !empty || err != nil || exists(missing) {
		t.Errorf("a missing directory: %t, %v", empty, err)
	}
}
