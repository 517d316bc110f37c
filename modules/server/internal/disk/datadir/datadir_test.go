package datadir

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
)

var (
	v34, v35, v36, v37 = version.MustParse("3.4"), version.MustParse("3.5"), version.MustParse("3.6"), version.MustParse("3.7")

	// inside is the first storage version that keeps the data in "member".
	inside = version.MustParse("3.7.200")

	anyRelease = Wants{Range: version.Range{Oldest: v34, Newest: inside}}
	member     = Stamp{Storage: v36, Backend: "pebble", Consensus: "etcdraft", ClusterID: 1<<63 + 1, MemberID: 7}
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustOpen(t *testing.T, path string) *Dir {
	t.Helper()
	d, err := Open(path, anyRelease)
	check(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

func fill(t *testing.T, d *Dir, content string) Generation {
	t.Helper()
	gen, err := d.NewGeneration()
	check(t, err)
	check(t, os.WriteFile(filepath.Join(gen.Path(), "rows"), []byte(content), 0o600))
	return gen
}

func created(t *testing.T) *Dir {
	t.Helper()
	d := mustOpen(t, filepath.Join(t.TempDir(), "data"))
	check(t, d.Create(member, fill(t, d, "first")))
	return d
}

// kill releases the lock and cleans nothing up.
func kill(t *testing.T, d *Dir) {
	t.Helper()
	d.failed = os.ErrClosed
	check(t, d.unlock())
}

func contents(t *testing.T, root string) map[string]string {
	t.Helper()
	files := map[string]string{}
	check(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path)
		files[path] = string(content)
		return err
	}))
	return files
}

func TestStampSurvivesRestarts(t *testing.T) {
	d := created(t)
	check(t, d.SetStorageVersion(v37))
	for _, tc := range []struct{ seen, want uint64 }{{0, 1}, {0, 2}, {9, 10}, {3, 11}} {
		kill(t, d)
		d = mustOpen(t, d.Path())
		if boot, err := d.NextBoot(tc.seen); err != nil || boot != tc.want {
			t.Fatalf("NextBoot(%d) = %d, %v; want %d", tc.seen, boot, err, tc.want)
		}
	}
	want := member
	want.Storage = v37
	if got, err := ReadStamp(d.Path()); err != nil || got != want {
		t.Fatalf("the stamp is %+v, %v; want %+v", got, err, want)
	}
}

func TestShippedStampNeverChanges(t *testing.T) {
	const shipped = `{"storage_version":"3.6.0","backend":"pebble","consensus":"etcdraft","cluster_id":9223372036854775809,"member_id":7,` +
		`"mark":"2:3.5.0","generation":3,"boots":4,"marked_term":5,"migrating_to":"3.4.0","snapshot_index":6,"migrations":2}` + "\ncrc32c f421477a\n"
	r := record{Stamp: member, Generation: 3, Boots: 4, MarkedTerm: 5, Migrating: v34, Snapshot: 6, Migrations: 2}
	r.Mark = "2:3.5.0"
	if got, err := r.encode(); err != nil || string(got) != shipped {
		t.Errorf("the stamp is encoded as\n%s%v", got, err)
	}
	if got, err := decodeRecord([]byte(shipped)); err != nil || got != r {
		t.Errorf("the shipped stamp reads as %+v, %v", got, err)
	}
	for i := range len(shipped) {
		flipped := []byte(shipped)
		flipped[i] ^= 1
		if _, err := decodeRecord(flipped); err == nil {
			t.Errorf("a flipped bit in byte %d went unnoticed", i)
		}
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	remove := func(names ...string) func(*Dir) error {
		return func(d *Dir) (err error) {
			for _, name := range names {
				err = errors.Join(err, os.RemoveAll(filepath.Join(d.Path(), name)))
			}
			return err
		}
	}
	for name, tc := range map[string]struct {
		prepare func(*Dir) error
		wants   Wants
		want    error
		says    []string
	}{
		"old binary": {wants: Wants{Range: version.Range{Oldest: v34, Newest: v35}}, want: ErrTooNew,
			says: []string{"3.6.0", "3.5.0", "downgrade enable 3.5", "--target-version 3.5"}},
		"narrow binary": {wants: Wants{Range: version.Range{Oldest: v37, Newest: v37}}, want: ErrTooOld,
			says: []string{"3.6.0", "3.7.0", "--target-version 3.7"}},
		"backend":   {wants: Wants{Range: anyRelease.Range, Backend: "bbolt"}, want: ErrEngine, says: []string{"pebble", "--backend bbolt"}},
		"consensus": {wants: Wants{Range: anyRelease.Range, Consensus: "hashiraft"}, want: ErrEngine, says: []string{"etcdraft", "restore --consensus hashiraft"}},
		"migrating": {prepare: func(d *Dir) error { return d.BeginMigration(v34) }, wants: anyRelease, want: ErrMigrating,
			says: []string{"repeat", "--target-version 3.4"}},
		"lost stamp": {prepare: remove("stamp"), wants: anyRelease, want: ErrDamaged},
		"lost log":   {prepare: remove("log"), wants: anyRelease, want: ErrDamaged},
		"lost state": {prepare: remove("state-1"), wants: anyRelease, want: ErrDamaged},
		"torn stamp": {prepare: func(d *Dir) error { return os.Truncate(filepath.Join(d.Path(), "stamp"), 20) }, wants: anyRelease, want: ErrDamaged},
		"etcd": {prepare: func(d *Dir) error {
			return errors.Join(remove("stamp", "member", "log", "scratch", "state-1", "state-2")(d), os.MkdirAll(filepath.Join(d.Path(), "member", "wal"), 0o700))
		}, wants: anyRelease, want: ErrEtcd, says: []string{"rung snapshot restore"}},
	} {
		t.Run(name, func(t *testing.T) {
			d := created(t)
			fill(t, d, "stale")
			if tc.prepare != nil {
				check(t, tc.prepare(d))
			}
			kill(t, d)
			before := contents(t, d.Path())
			_, err := Open(d.Path(), tc.wants)
			if !errors.Is(err, tc.want) {
				t.Fatalf("got %v, want %v", err, tc.want)
			}
			for _, words := range tc.says {
				if !strings.Contains(err.Error(), words) {
					t.Errorf("%q does not say %q", err, words)
				}
			}
			if !maps.Equal(before, contents(t, d.Path())) {
				t.Error("the refusal changed the directory")
			}
		})
	}
}

func TestLockIsExclusive(t *testing.T) {
	d := created(t)
	if _, err := Open(d.Path(), anyRelease); !errors.Is(err, ErrInUse) {
		t.Fatalf("second Open: %v", err)
	}
	if _, err := OpenExisting(nil, d.Path()); !errors.Is(err, ErrInUse) {
		t.Fatalf("OpenExisting: %v", err)
	}
	check(t, d.Close())
	if err := d.SetStorageVersion(v37); err == nil {
		t.Fatal("the stamp was written without the lock")
	}
	mustOpen(t, d.Path())
}

func TestInterruptedCreationStartsOver(t *testing.T) {
	path := t.TempDir()
	check(t, os.Mkdir(filepath.Join(path, "lost+found"), 0o700))
	found := contents(t, path)
	d := mustOpen(t, path)
	fill(t, d, "half")
	check(t, os.WriteFile(filepath.Join(d.LogPath(), "segment"), nil, 0o600))
	kill(t, d)

	d, err := OpenNew(nil, path)
	check(t, err)
	if !d.Empty() || exists(d.LogPath(), "segment") {
		t.Fatal("the first attempt's files are still there")
	}
	fill(t, d, "again")
	check(t, d.Close())
	if !maps.Equal(found, contents(t, path)) {
		t.Fatalf("an abandoned creation left %v", contents(t, path))
	}
}

func TestInterruptedRestoreIsNotTakenForAnEmptyDirectory(t *testing.T) {
	path := t.TempDir()
	for range 2 {
		d, err := OpenNew(nil, path)
		check(t, err)
		fill(t, d, "half")
		kill(t, d)

		left := contents(t, path)
		if _, err := Open(path, anyRelease); !errors.Is(err, ErrRestoring) {
			t.Fatalf("Open: %v", err)
		}
		if !maps.Equal(left, contents(t, path)) {
			t.Fatalf("the refusal changed the directory to %v", contents(t, path))
		}
	}
}

func TestAbandonedCreationRemovesWhatItMade(t *testing.T) {
	root := t.TempDir()
	check(t, mustOpen(t, filepath.Join(root, "a", "b")).Close())
	if left := contents(t, root); len(left) != 1 {
		t.Fatalf("left %v", left)
	}
}

func TestOpenNewRefusesAnythingElse(t *testing.T) {
	d := created(t)
	check(t, d.Close())
	other := t.TempDir()
	check(t, os.WriteFile(filepath.Join(other, "notes"), nil, 0o600))
	for _, path := range []string{d.Path(), other} {
		if _, err := OpenNew(nil, path); !errors.Is(err, ErrNotEmpty) {
			t.Errorf("%s: %v", path, err)
		}
	}
	if _, err := OpenExisting(nil, other); !errors.Is(err, ErrNoData) {
		t.Errorf("OpenExisting: %v", err)
	}
}

func TestSwitchIsTheCommitPoint(t *testing.T) {
	live := func(d *Dir) string {
		content, err := os.ReadFile(filepath.Join(d.Live().Path(), "rows"))
		check(t, err)
		return string(content)
	}
	d := created(t)
	staged := fill(t, d, "never installed")
	kill(t, d)
	if d = mustOpen(t, d.Path()); live(d) != "first" || exists(staged.Path()) {
		t.Fatal("a staged generation outlived a restart")
	}

	former, err := d.SwitchToCopy(fill(t, d, "second"), "bbolt")
	check(t, err)
	if d.Remove(d.Live()) == nil {
		t.Fatal("the live generation was removed")
	}
	kill(t, d)
	d = mustOpen(t, d.Path())
	if live(d) != "second" || exists(former.Path()) || d.Stamp().Backend != "bbolt" || d.StorageVersion() != v36 {
		t.Fatalf("after a switch: %q, %+v", live(d), d.Stamp())
	}
	if _, err := d.SwitchToSnapshot(fill(t, d, "third"), 8, v34); err != nil || d.StorageVersion() != v36 {
		t.Fatalf("older rows took the storage version to %s: %v", d.StorageVersion(), err)
	}
	if _, err := d.SwitchToSnapshot(fill(t, d, "fourth"), 9, v37); err != nil || d.StorageVersion() != v37 {
		t.Fatalf("newer rows left the storage version at %s: %v", d.StorageVersion(), err)
	}
}

func TestMarksAgreeAcrossMembers(t *testing.T) {
	migrate := func(d *Dir, to version.Version, last consensus.Term) Mark {
		check(t, d.BeginMigration(to))
		if d.StorageVersion().Less(to) {
			t.Fatal("the storage version is below rows that may be written")
		}
		check(t, d.FinishMigration(last))
		return d.Stamp().Mark
	}
	a, b := created(t), created(t)
	first := migrate(a, v34, 5)
	migrate(b, v37, 4)
	if detour := migrate(b, v34, 4); first == "" || detour != first {
		t.Fatalf("one target gave the marks %q and %q", first, detour)
	}
	if again := migrate(a, v34, 6); again == first {
		t.Fatalf("a later migration repeated the mark %q", again)
	}
}
