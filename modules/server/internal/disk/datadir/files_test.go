package datadir

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"
)

func TestTheHistoryLastsAsLongAsTheCluster(t *testing.T) {
	load := func(d *Dir) History {
		h, err := d.LoadHistory()
		check(t, err)
		return h
	}
	d := created(t)
	first := load(d)
	kill(t, d)
	if d = mustOpen(t, d.Path()); len(first) != 1 || !maps.Equal(first, load(d)) {
		t.Fatalf("%v became %v", first, load(d))
	}

	check(t, d.MarkSuperseded(first, d.Stamp().MemberID))
	check(t, d.update(func(r *record) error { r.ClusterID++; return nil }))
	second := load(d)
	if maps.Equal(first, second) {
		t.Fatal("a new cluster kept the history")
	}

	// An operator who deletes the data may not know of the other files.
	check(t, d.Close())
	for _, name := range []string{"stamp", "stamp.next", "member", "log", "scratch", "state-1"} {
		check(t, os.RemoveAll(filepath.Join(d.Path(), name)))
	}
	stamp := d.Stamp()
	d = mustOpen(t, d.Path())
	check(t, d.Create(stamp, fill(t, d, "again")))
	if maps.Equal(second, load(d)) {
		t.Fatal("new data kept the directory's ID")
	}

	check(t, os.Truncate(filepath.Join(d.Path(), "history"), 20))
	if _, err := d.LoadHistory(); !errors.Is(err, ErrDamaged) {
		t.Fatalf("a torn history: %v", err)
	}
}

func TestRootGivesAwayOnlyWhatItMadeForTheService(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files to another user")
	}
	service := owner{1001, 1002}
	parent, outside := t.TempDir(), filepath.Join(t.TempDir(), "secret")
	check(t, errors.Join(os.Chown(parent, service.uid, service.gid), os.WriteFile(outside, nil, 0o600)))
	expect := func(want *owner, elem ...string) {
		t.Helper()
		if got := findOwner(filepath.Join(elem...)); (got == nil) != (want == nil) || got != nil && *got != *want {
			t.Errorf("%s belongs to %v, want %v", filepath.Join(elem...), got, want)
		}
	}

	path := filepath.Join(parent, "new", "data")
	d, err := OpenNew(nil, path)
	check(t, err)
	check(t, d.Create(member, fill(t, d, "restored")))
	kill(t, d)
	for _, name := range []string{"..", ".", "stamp", "member", "log", "state-1/rows"} {
		expect(&service, path, name)
	}

	// On a mounted volume, only the files are the service's.
	check(t, os.Chown(path, 0, 0))
	d = mustOpen(t, path)
	check(t, errors.Join(
		os.WriteFile(filepath.Join(d.LogPath(), "segment"), nil, 0o600),
		os.WriteFile(filepath.Join(path, "notes"), nil, 0o600),
		os.Symlink(outside, filepath.Join(d.LogPath(), "symbolic")),
	))
	check(t, d.SetStorageVersion(v37))
	check(t, errors.Join(os.Link(outside, filepath.Join(d.LogPath(), "hard")), d.Close()))
	expect(&service, path, "stamp")
	expect(&service, path, "log", "segment")
	for _, untouched := range []string{path, filepath.Join(path, "notes"), outside} {
		expect(nil, untouched)
	}
}

func TestNothingIsWrittenThroughALink(t *testing.T) {
	outside, d, empty := filepath.Join(t.TempDir(), "other"), created(t), t.TempDir()
	check(t, errors.Join(
		os.WriteFile(outside, []byte("kept"), 0o600),
		os.Symlink(outside, filepath.Join(empty, firstStampName)),
		os.Symlink(outside, filepath.Join(d.Path(), historyName+nextSuffix)),
	))
	if restoring, err := OpenNew(nil, empty); err == nil {
		t.Errorf("a restore accepted the link (closing: %v)", restoring.Close())
	}
	if _, err := d.LoadHistory(); err == nil {
		t.Error("the history was written through the link")
	}
	if content, err := os.ReadFile(outside); string(content) != "kept" {
		t.Errorf("the file outside holds %q (%v)", content, err)
	}
}

func TestRootKeepsTheOwnerOfTheFilesOnAnotherUsersVolume(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give files to another user")
	}
	d, service := created(t), owner{1001, 1002}
	stamp := filepath.Join(d.Path(), stampName)
	check(t, errors.Join(d.Close(), os.Chown(d.Path(), 1003, service.gid), os.Chown(stamp, service.uid, service.gid)))
	_, err := mustOpen(t, d.Path()).NextBoot(0)
	check(t, err)
	if got := findOwner(stamp); got == nil || *got != service {
		t.Errorf("the stamp belongs to %v, want %v", got, service)
	}
}
