package offline

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

const (
	etcdBackup = "../state/backup/testdata/etcd-3.7.4.db"
	exact      = "--bump-revision=0"
)

func TestStatusPrintsWhatEtcdutlDoes(t *testing.T) {
	if got := succeed(t, "snapshot", "status", etcdBackup); got != "879c5de7, 8, 3, 49 kB, 3.7.0\n" {
		t.Errorf("got %q", got)
	}
	mentions(t, succeed(t, "snapshot", "status", "-w", "json", etcdBackup), `{"hash":2275171815,"revision":8,"totalKey":3,"totalSize":49152,"version":"3.7.0"`)
}

func TestRestoredMembersAgree(t *testing.T) {
	restore := func(name, url string, extra ...string) *statetest.Member {
		path := filepath.Join(t.TempDir(), name)
		succeed(t, append([]string{"snapshot", "restore", etcdBackup, "--data-dir", path, "--name", name, "--initial-advertise-peer-urls", url,
			"--initial-cluster", "x=http://127.0.0.1:1,y=http://127.0.0.1:2"}, extra...)...)
		return statetest.Open(t, path)
	}
	x, y := restore("x", "http://127.0.0.1:1", exact), restore("y", "http://127.0.0.1:2", "--backend", "other", exact)
	every := append(dataTables, tables.Progress, tables.Cluster)
	statetest.Equal(t, x.Rows(every...), y.Rows(every...))
	self, _ := y.Members.Current().Named("y")
	if s := y.Dir.Stamp(); s.MemberID != self.ID || s.ClusterID != x.Dir.Stamp().ClusterID || s.Storage != v34 || s.Backend != "other" ||
		len(y.Machine.Position().Configuration.Voters) != 2 || y.Keys.Revision() != 8 {
		t.Errorf("stamp %+v, position %+v", s, y.Machine.Position())
	}

	bumped := restore("y", "http://127.0.0.1:2", "--bump-revision", "100", "--mark-compacted")
	if bumped.Keys.Revision() != 108 || bumped.Keys.CompactRevision() != 108 || bumped.Dir.Stamp().ClusterID == x.Dir.Stamp().ClusterID {
		t.Errorf("after a bump: %+v, %+v", bumped.Keys.Summary(), bumped.Dir.Stamp())
	}

	first, second := restore("x", "http://127.0.0.1:1"), restore("y", "http://127.0.0.1:2")
	statetest.Equal(t, first.Rows(every...), second.Rows(every...))
	early, late := first.Cluster(membership.Hold()), first.Cluster(membership.Hold())
	early.JumpTo, late.JumpTo = 5000, 6000
	if first.Apply(early, late); first.Keys.Revision() != 5000 || first.Keys.CompactRevision() != 4 || first.Dir.Stamp().ClusterID == x.Dir.Stamp().ClusterID {
		t.Errorf("after a jump: %+v, %+v", first.Keys.Summary(), first.Dir.Stamp())
	}
	second.Close()
	succeed(t, "migrate", "--data-dir", second.Dir.Path(), "--target-version", "3.6")
	if store := statetest.Open(t, second.Dir.Path()).Keys.Summary(); store.Revision != 8+mvcc.FixedJump || store.CompactRevision != store.Revision {
		t.Errorf("migrated before its jump: %+v", store)
	}

	x.Close()
	unchanged(t, x.Dir.Path(), func() {
		refuse(t, exitFailure, "not empty", "snapshot", "restore", etcdBackup, "--data-dir", x.Dir.Path())
	})
}

func TestALoneMemberThatIsMigratedBeforeItsJumpGoesByTheClock(t *testing.T) {
	path, before := t.TempDir(), mvcc.JumpTarget(8, time.Now().UnixMicro())
	succeed(t, "snapshot", "restore", etcdBackup, "--data-dir", path)
	succeed(t, "migrate", "--data-dir", path, "--target-version", "3.6")
	if store := statetest.Open(t, path).Keys.Summary(); store.Revision < before || store.CompactRevision != store.Revision {
		t.Errorf("got %+v, want a compaction at %d or later", store, before)
	}
}

func TestSaveRefusesDataThatIsSuspected(t *testing.T) {
	m, file := populated(t, v37), filepath.Join(t.TempDir(), "backup.db")
	m.Append(alarm.Raise(m.Dir.Stamp().MemberID, pb.AlarmType_CORRUPT))
	m.Close()
	unchanged(t, filepath.Dir(file), func() { refuse(t, exitFailure, "--ignore-alarm", "snapshot", "save", "--data-dir", m.Dir.Path(), file) })
	succeed(t, "snapshot", "save", "--data-dir", m.Dir.Path(), "--ignore-alarm", file)
}

func TestKilledRestoreCanBeRepeated(t *testing.T) {
	for _, image := range kills(t, t.TempDir(), "snapshot", "restore", etcdBackup) {
		mentions(t, succeed(t, "snapshot", "restore", etcdBackup, "--data-dir", image), "Restored 3 keys at revision 8")
	}
}

func TestDamagedBackupLeavesNothing(t *testing.T) {
	file, err := os.ReadFile(etcdBackup)
	check(t, err)
	root := t.TempDir()
	path := filepath.Join(root, "backup.db")
	// Without the hash check, this is found only after the backend is made.
	check(t, os.WriteFile(path, bytes.ReplaceAll(file, []byte("\x0a\x03ada"), []byte("\x0a\x03eve")), 0o600))
	for _, skip := range []string{"--skip-hash-check=false", "--skip-hash-check"} {
		unchanged(t, root, func() {
			refuse(t, exitFailure, "damaged", "snapshot", "status", path, skip)
			refuse(t, exitFailure, "damaged", "snapshot", "restore", path, skip, "--data-dir", filepath.Join(root, "new", "data"))
		})
	}
}
