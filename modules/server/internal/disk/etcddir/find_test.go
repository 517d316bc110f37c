package etcddir

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir/etcddirtest"
)

const firstSegment = "0000000000000000-0000000000000000.wal"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func recorded(t *testing.T, series string, kind etcddirtest.Kind) Dir {
	t.Helper()
	return Dir{Path: etcddirtest.New(t, series, kind)}
}

func mustFind(t *testing.T, d Dir) Data {
	t.Helper()
	data, found, err := d.Find()
	if !found || err != nil {
		t.Fatalf("found %t: %v", found, err)
	}
	return data
}

func edit(path string, change func([]byte) []byte) error {
	content, err := os.ReadFile(path)
	return errors.Join(err, os.WriteFile(path, change(content), 0o600))
}

func replacing(old, with string) func([]byte) []byte {
	return func(content []byte) []byte { return bytes.ReplaceAll(content, []byte(old), []byte(with)) }
}

func TestFindDescribesWhatEachSeriesLeaves(t *testing.T) {
	for _, series := range etcddirtest.Series {
		for kind, want := range map[etcddirtest.Kind]struct {
			series   string
			restored bool
		}{
			etcddirtest.Ran: {series, false}, etcddirtest.Alone: {"3.5", false},
			etcddirtest.Restored: {series, true}, etcddirtest.Bumped: {series, true}, etcddirtest.RestoredAndStarted: {series, false},
		} {
			d := recorded(t, series, kind)
			for range 2 {
				got := mustFind(t, d)
				if got.Series.Series() != want.series || got.Restored != want.restored || got.Undecided != (kind == etcddirtest.Alone) ||
					got.MemberID != 0xa772e8f007fd572b || got.ClusterID == 0 || got.Bytes == 0 {
					t.Errorf("%s, %s: %+v", series, kind, got)
				}
				if d.WALDir == "" {
					d.WALDir = etcddirtest.MoveWAL(t, d.Path)
				}
			}
		}
		first, second := mustFind(t, recorded(t, series, etcddirtest.Restored)), mustFind(t, recorded(t, series, etcddirtest.RestoredSecond))
		own := slices.IndexFunc(second.Founders, func(f Founder) bool { return f.ID == second.MemberID })
		if first.ClusterID != second.ClusterID || len(second.Founders) != 2 || second.Founders[own].Name != "m2" ||
			!slices.Equal(second.Founders[own].PeerURLs, []string{"http://127.0.0.1:27622"}) {
			t.Errorf("%s: the restored members are %+v and %+v", series, first, second)
		}
	}
}

func TestTheSeriesMayBeOnlyInTheWALOrInAReceivedSnapshot(t *testing.T) {
	for _, series := range etcddirtest.Series {
		ran, joined := recorded(t, series, etcddirtest.Ran), recorded(t, series, etcddirtest.Alone)
		behind := Dir{Path: joined.Path, WALDir: ran.walPath()}
		if got := mustFind(t, behind); got.Series.Series() != series || got.Undecided {
			t.Errorf("%s, from the WAL: %+v", series, got)
		}
		for name, undecided := range map[string]bool{"0000000000000001.snap.db": true, "0000000000000100.snap.db": false} {
			check(t, os.Link(ran.DatabasePath(), joined.inMember(snapName, name)))
			if got := mustFind(t, joined); got.Undecided != undecided || !undecided && got.Series.Series() != series {
				t.Errorf("%s, with %s: %+v", series, name, got)
			}
			check(t, os.Remove(joined.inMember(snapName, name)))
		}
	}
}

func TestSeries(t *testing.T) {
	v := version.MustParse
	for name, tc := range map[string]struct {
		db       database
		pending  version.Version
		restored bool
		want     string
	}{
		"an upgrade that has yet to migrate":    {db: database{cluster: v("3.7"), storage: v("3.6")}, want: "3.7"},
		"an upgrade that is only in the WAL":    {db: database{cluster: v("3.5")}, pending: v("3.6"), want: "3.6"},
		"a downgrade that has yet to migrate":   {db: database{cluster: v("3.5"), storage: v("3.6"), downgraded: true}, want: "3.6"},
		"a downgrade that has migrated":         {db: database{cluster: v("3.6"), storage: v("3.6"), downgraded: true}, want: "3.6"},
		"a downgrade that is only in the WAL":   {db: database{cluster: v("3.7"), storage: v("3.7")}, pending: v("3.6"), want: "3.7"},
		"3.5 on a backup of Rung's":             {db: database{cluster: v("3.5"), storage: v("3.6")}, want: "3.5"},
		"a joiner that replays the time of 3.4": {db: database{cluster: v("3.4"), applied: 9, hasTerm: true}, pending: v("3.5"), want: "3.5"},
		"a founder that is missing":             {db: database{cluster: placeholder, applied: 9, hasTerm: true}, want: "3.5"},
		"a founder of 3.4 that is missing":      {db: database{cluster: placeholder, applied: 9}},
		"3.4":                                   {db: database{cluster: v("3.4"), applied: 9, hasTerm: true}},
		"a restored backup of 3.4":              {db: database{cluster: v("3.4")}, restored: true, want: "3.5"},
		"a downgrade from 3.8":                  {db: database{cluster: v("3.7"), storage: v("3.8"), downgraded: true}},
	} {
		got, _, err := series(tc.db, tc.pending, tc.restored)
		if errors.Is(err, ErrSeries) != (tc.want == "") || err == nil && got.Series() != tc.want {
			t.Errorf("%s: got %s, %v; want %q", name, got, err, tc.want)
		}
	}
}

func TestFindRefuses(t *testing.T) {
	segment := func(d *Dir) string { return filepath.Join(d.walPath(), firstSegment) }
	for name, tc := range map[string]struct {
		change func(*Dir) error
		want   error
		says   string
	}{
		"etcd 3.4":          {func(d *Dir) error { return edit(d.DatabasePath(), replacing("3.5.0", "3.4.0")) }, ErrSeries, "Upgrade every member"},
		"etcd 3.8":          {func(d *Dir) error { return edit(d.DatabasePath(), replacing("3.5.0", "3.8.0")) }, ErrSeries, "etcd 3.8"},
		"no version":        {func(d *Dir) error { return edit(d.DatabasePath(), replacing("3.5.0", "three")) }, ErrDamaged, "three"},
		"no database":       {func(d *Dir) error { return os.Remove(d.DatabasePath()) }, ErrDamaged, "db is missing"},
		"half a database":   {func(d *Dir) error { return os.Truncate(d.DatabasePath(), 8192) }, ErrDamaged, "cut short"},
		"an empty segment":  {func(d *Dir) error { return os.Truncate(segment(d), 0) }, ErrDamaged, firstSegment},
		"a flip in the IDs": {func(d *Dir) error { return edit(segment(d), func(b []byte) []byte { b[40] ^= 1; return b }) }, ErrDamaged, firstSegment},
		"no WAL":            {func(d *Dir) error { return os.RemoveAll(d.walPath()) }, ErrNoWAL, "Give the --wal-dir"},
		"a wrong --wal-dir": {func(d *Dir) error { d.WALDir = t.TempDir(); return nil }, ErrNoWAL, "leave --wal-dir out"},
		"a running etcd": {func(d *Dir) error {
			f, err := os.Open(d.DatabasePath())
			t.Cleanup(func() { _ = f.Close() })
			return errors.Join(err, syscall.Flock(int(f.Fd()), syscall.LOCK_EX))
		}, ErrInUse, "stop that process"},
	} {
		d := recorded(t, "3.5", etcddirtest.Ran)
		check(t, tc.change(&d))
		data, found, err := d.Find()
		if !found || !errors.Is(err, tc.want) || !strings.Contains(err.Error(), tc.says) {
			t.Errorf("%s: found %t, %v; want %v with %q", name, found, err, tc.want, tc.says)
		}
		if tc.want == ErrInUse && data.Series != oldestSeries {
			t.Errorf("%s: %+v", name, data)
		}
	}
}

func TestAnyRecordAfterARestoreShowsThatEtcdHasRun(t *testing.T) {
	d := recorded(t, "3.7", etcddirtest.Restored)
	check(t, edit(filepath.Join(d.walPath(), firstSegment), func(b []byte) []byte {
		end := (len(bytes.TrimRight(b, "\x00")) + 7) &^ 7
		b[end] = 16 // the length of a record that was torn
		return b
	}))
	if mustFind(t, d).Restored {
		t.Error("it counts as restored")
	}
}

func TestFindSeesNothingOfEtcdsInOtherDirectories(t *testing.T) {
	walDir := recorded(t, "3.7", etcddirtest.Ran).walPath()
	for _, file := range []string{"other", memberName, "member/snap"} {
		d := Dir{Path: t.TempDir(), WALDir: walDir}
		path := filepath.Join(d.Path, file)
		check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600)))
		if _, found, err := d.Find(); found || err != nil {
			t.Errorf("with the file %s: found %t, %v", file, found, err)
		}
	}
}

func FuzzWAL(f *testing.F) {
	for _, kind := range []etcddirtest.Kind{etcddirtest.Ran, etcddirtest.Restored} {
		content, err := fs.ReadFile(etcddirtest.Files(f, "3.6", kind), "member/wal/"+firstSegment)
		check(f, err)
		f.Add(content[:min(len(content), len(bytes.TrimRight(content, "\x00"))+16)&^7])
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		all, total := records(bytes.NewReader(file), int64(len(file))), 0
		for _, m := range all {
			total += len(m)
		}
		if founders := foundersIn(all); total > len(file) || len(founders) > total {
			t.Fatalf("%d bytes hold records of %d, with %d founders", len(file), total, len(founders))
		}
		if v := versionSetBy(file); !v.IsZero() && !bytes.Contains(file, []byte(".")) {
			t.Fatalf("%x sets the version %s", file, v)
		}
	})
}

func FuzzDatabase(f *testing.F) {
	good, err := fs.ReadFile(etcddirtest.Files(f, "3.6", etcddirtest.Restored), "member/snap/db")
	check(f, err)
	for _, row := range []string{"storageVersion", "clusterVersion", "consistent_index", "members_removed"} {
		f.Add(uint16(bytes.LastIndex(good, []byte(row))+len(row)), []byte{0xff})
	}
	f.Fuzz(func(t *testing.T, at uint16, damage []byte) {
		file := bytes.Clone(good)
		copy(file[int(at)%len(file):], damage)
		if _, err := decodeDatabase(bytes.NewReader(file), int64(len(file)), ErrDamaged); err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
	})
}
