package offline

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/base/engines"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// restore returns the member that it has made, and what it printed.
func (s *site) restore(flags ...string) (*statetest.Member, string) {
	s.t.Helper()
	path := filepath.Join(s.t.TempDir(), "data")
	stdout := succeed(s.t, s.args("snapshot restore", append(flags, exact, "--data-dir", path)...)...)
	return statetest.Open(s.t, path), stdout
}

func TestRestoreFromAURL(t *testing.T) {
	s := newSite(t)
	s.begin(4, timeline.Origin{}).snapshot().put(2)
	s.begin(10, timeline.Origin{}).snapshot().put(4)
	for _, tc := range []struct {
		flag, says string
		revision   int64
	}{
		{"--backup-unencrypted", "Timeline 2, revision 14, of 2026-03-01T12:00:05Z.", 14},
		{"--timeline=1", "has 2 timelines", 6},
		{"--to-revision=5", "Timeline 1, revision 5, of 2026-03-01T12:00:02Z.", 5},
		{"--to-revision=8", "the leases, users and roles are those of revision 10", 8},
		{"--to-time=2026-03-01 14:00:03.9+02:00", "revision 12, of 2026-03-01T12:00:03Z.", 12},
		{"--to-time=2026-03-01t12:00:35z", "the backup's end, 30s before", 14},
	} {
		m, stdout := s.restore(tc.flag)
		if mentions(t, stdout, tc.says); m.Keys.Revision() != tc.revision || m.Keys.Summary().Keys != tc.revision-1 {
			t.Errorf("%s gave %+v", tc.flag, m.Keys.Summary())
		}
	}
}

func TestRestoreWithoutAKey(t *testing.T) {
	s := newSite(t)
	key := s.keyFile
	s.keyFile = ""
	s.begin(4, timeline.Origin{}).snapshot().put(1)
	_, stdout := s.restore()
	mentions(t, stdout, "Restored 4 keys")
	refuse(t, exitFailure, "is not encrypted", s.args("snapshot restore", "--backup-key-file", key, "--data-dir", t.TempDir())...)
}

func TestThePrintedFlagsRestoreTheSamePointOfABackupThatGrows(t *testing.T) {
	const members = "--initial-cluster=x=http://127.0.0.1:1,y=http://127.0.0.1:2"
	x := []string{members, "--name=x", "--initial-advertise-peer-urls=http://127.0.0.1:1"}
	y := []string{members, "--name=y", "--initial-advertise-peer-urls=http://127.0.0.1:2"}
	endBySize := func(h *history) {
		var records timeline.Records
		records.AddChange(h.change())
		h.upload(timeline.Position{Revision: h.revision(), Time: h.end.Time}, &records)
	}
	for _, tc := range []struct {
		flag, same string
		bySize     bool
	}{
		{flag: "--timeline=1", same: "--to-time=2026-03-01T12:00:04Z"},
		{flag: "--to-revision=6", same: "--to-time=2026-03-01T12:00:04Z"},
		{flag: "--to-time=2026-03-01T12:00:30Z", same: "--to-time=2026-03-01T12:00:04Z"},
		{flag: "--to-revision=5", same: "--to-revision=5"},
		{flag: "--to-revision=2", same: "--to-revision=2"},
		{flag: "--timeline=1", same: "--to-revision=7", bySize: true},
	} {
		s := newSite(t)
		h := s.begin(4, timeline.Origin{}).snapshot().put(2).grant(1)
		if tc.bySize {
			endBySize(h)
		}
		first, stdout := s.restore(append(x, tc.flag)...)
		_, same, _ := strings.Cut(stdout, "restore the others with: ")
		if same != "--timeline=1 "+tc.same+"\n" {
			t.Fatalf("%s printed %s", tc.flag, stdout)
		}
		if !tc.bySize {
			h.grant(2)
		}
		h.put(1)
		second, _ := s.restore(append(y, strings.Fields(same)...)...)
		statetest.Equal(t, second.Rows(dataTables...), first.Rows(dataTables...))
		plain, _ := s.restore(y...)
		if id := first.Dir.Stamp().ClusterID; second.Dir.Stamp().ClusterID != id || plain.Dir.Stamp().ClusterID == id {
			t.Errorf("after %s, the cluster's ID does not follow its data", tc.flag)
		}
	}
}

func TestRestoreToAFile(t *testing.T) {
	s, file := newSite(t), filepath.Join(t.TempDir(), "backup.db")
	s.begin(4, timeline.Origin{}).snapshot().grant(1).put(3)
	check(t, os.MkdirAll(file+".rung-restore/killed", 0o700))
	mentions(t, succeed(t, s.args("snapshot restore", "--to-revision=6", "--to-file", file)...), "Saved 5 keys at revision 6")
	if left, err := os.ReadDir(filepath.Dir(file)); len(left) != 1 {
		t.Errorf("beside the file are %v, %v", left, err)
	}
	path := t.TempDir()
	succeed(t, "snapshot", "restore", file, exact, "--data-dir", path)
	direct, _ := s.restore("--to-revision=6")
	statetest.Equal(t, statetest.Open(t, path).Content(), direct.Content())
}

// signalling ends a command's context once it has made a backend.
type signalling struct {
	backend.Driver
	signal func()
}

func (s signalling) Open(dir string, opts backend.Options) (backend.Backend, error) {
	defer s.signal()
	return s.Driver.Open(dir, opts)
}

func TestAFailedRestoreFromAURLLeavesNothing(t *testing.T) {
	s, root := newSite(t), t.TempDir()
	s.begin(4, timeline.Origin{}).snapshot().put(3)
	results := []string{"--data-dir=" + filepath.Join(root, "new", "data"), "--to-file=" + filepath.Join(root, "backup.db")}
	for _, result := range results {
		ctx, signal := context.WithCancel(t.Context())
		env := Env{Stdout: io.Discard, Stderr: io.Discard, Release: release.Stamped(), Engines: engines.Set{
			Backends: []backend.Driver{signalling{drivers[0], signal}}, Consensus: modules,
		}}
		unchanged(t, root, func() {
			if code := Run(ctx, s.args("snapshot restore", result), env); code != exitFailure {
				t.Errorf("after a signal, %s gave %d", result, code)
			}
		})
	}
	damage(t, s.segment(1, 3))
	for _, result := range results {
		unchanged(t, root, func() { refuse(t, exitFailure, "ends at revision 5", s.args("snapshot restore", result)...) })
	}
}

func FuzzParseTime(f *testing.F) {
	for _, seed := range []string{"2026-03-01T12:00:00Z", " 2026-03-01 12:00:00.5+02:00", "2026-03-01t12:00:00", "0001-01-01T00:00:00Z"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := parseTime(text)
		if err != nil || parsed.UTC().Year() > 9999 {
			return
		}
		if again, err := parseTime(timeline.FormatTime(parsed)); parsed.IsZero() || !again.Equal(parsed) {
			t.Errorf("%q is %v, which is read back as %v, %v", text, parsed, again, err)
		}
	})
}
