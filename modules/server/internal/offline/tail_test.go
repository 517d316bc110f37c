package offline

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// shared is populated, for a member of a cluster of two.
func shared(t *testing.T, at version.Version) *statetest.Member {
	m := populated(t, at)
	m.AddVoter()
	return m
}

// upgrade appends a raise to 3.7, which the member has promised, and then writes.
func upgrade(t *testing.T, m *statetest.Member) {
	self, binary := m.Dir.Stamp().MemberID, version.Range{Oldest: release.All().Base(), Newest: v37}
	m.Append(m.Cluster(membership.Announce(membership.Identity{ID: self, Name: "one"}, binary)),
		m.Cluster(membership.Announce(membership.Identity{ID: statetest.Peer, Name: "peer"}, binary)))
	raise := version.Raise{Name: m.Log.Bounds().Last, Target: v37}
	check(t, m.Dir.SetStorageVersion(v37))
	m.Append(m.Cluster(membership.Promise(self, raise)), m.Cluster(membership.Promise(statetest.Peer, raise)),
		statetest.Put("new", statetest.Compressible), statetest.Checkpoint(), statetest.Put("newer", ""))
}

// stopAt closes a member that has applied the first entries of its tail.
func stopAt(t *testing.T, m *statetest.Member, entries consensus.Index) string {
	if next := m.Machine.Position().Index + 1; entries > 0 {
		records, err := m.Log.Records(next, next+entries, 1<<20)
		check(t, err)
		for _, r := range records {
			check(t, m.Machine.Apply([]consensus.Entry{{Index: r.Index, Term: r.Term, Command: r.Data}}))
		}
	}
	m.Close()
	return m.Dir.Path()
}

func TestMembersAgreeAfterAMigrationWhereverInAnUpgradeTheyStopped(t *testing.T) {
	for _, target := range []string{"3.4", "3.6"} {
		var want []string
		for applied := range consensus.Index(8) {
			m := shared(t, v34)
			upgrade(t, m)
			last := m.Log.Bounds().Last
			succeed(t, "migrate", "--data-dir", stopAt(t, m, 7-applied), "--target-version", target)

			after := statetest.Open(t, m.Dir.Path())
			if held := after.Log.Bounds(); held != (consensus.Bounds{Base: last - applied, Last: last}) {
				t.Errorf("%d entries were to be kept, and the log holds %+v", applied, held)
			}
			rows := after.Rows(append(dataTables, tables.Cluster, tables.Progress)...)
			if want == nil {
				want = rows
			}
			statetest.Equal(t, rows, want)
		}
	}
}

func TestMigrateAppliesOnlyWhatIsKnownToBeCommitted(t *testing.T) {
	m := shared(t, v37)
	m.Append(statetest.Put("committed", ""), m.Cluster(membership.Downgrade(v34)))
	m.Commit()
	m.Append(statetest.Put("may be replaced", ""))
	last := m.Log.Bounds().Last
	m.Close()
	mentions(t, succeed(t, "inspect", "--data-dir", m.Dir.Path()), fmt.Sprintf("index %d (term 2)", last), fmt.Sprint("through index ", last-1))
	mentions(t, succeed(t, "migrate", "--data-dir", m.Dir.Path(), "--target-version", "3.5"), "applied: 2", "kept: 1")
	mentions(t, succeed(t, "inspect", "--data-dir", m.Dir.Path(), "-w", "json"), `"keys":4`, `"unapplied_entries":1`)
}

func TestMigrateRefusesATailThatMembersWouldApplyDifferently(t *testing.T) {
	for says, tc := range map[string]struct {
		at   version.Version
		tail func(*statetest.Member) *recordpb.Command
	}{
		"needs release 3.5.0, which is above the cluster version 3.4.0": {v34, func(*statetest.Member) *recordpb.Command { return statetest.Checkpoint() }},
		"a downgrade to 3.4.0, which is below the target":               {v37, func(m *statetest.Member) *recordpb.Command { return m.Cluster(membership.Downgrade(v34)) }},
	} {
		m := shared(t, tc.at)
		m.Append(statetest.Put("k", "v"), tc.tail(m))
		m.Close()
		args := []string{"migrate", "--data-dir", m.Dir.Path(), "--target-version", "3.6"}
		unchanged(t, m.Dir.Path(), func() {
			refuse(t, exitFailure, says, append(args, "--dry-run")...)
			refuse(t, exitFailure, "rung snapshot save", args...)
		})
	}
}

func TestMembersAgreeOnASecondMigrationWhateverTheyHadApplied(t *testing.T) {
	for applied := range consensus.Index(3) {
		m := shared(t, v37)
		path := stopAt(t, m, 0)
		succeed(t, "migrate", "--data-dir", path, "--target-version", "3.5")

		// A leader of a later term logs a member's announcement.
		m = statetest.Open(t, path)
		m.Append(statetest.Put("k", "v"), m.Cluster(membership.Announce(membership.Identity{ID: statetest.Peer}, version.Range{Oldest: v34, Newest: v35})))
		records, err := m.Log.Records(m.Log.Bounds().Base+1, m.Log.Bounds().Last+1, 1<<20)
		check(t, err)
		check(t, m.Log.Append([]consensus.Record{
			{Index: records[0].Index, Term: 9, Data: records[0].Data}, {Index: records[1].Index, Term: 9, Data: records[1].Data},
		}))
		succeed(t, "migrate", "--data-dir", stopAt(t, m, applied), "--target-version", "3.4")

		m = statetest.Open(t, path)
		cluster := m.Members.Current()
		if peer, _ := cluster.Version.Member(statetest.Peer); m.Dir.Stamp().Mark != "2:3.4.0" || cluster.Generation != 2 || !peer.Range.IsZero() {
			t.Errorf("with %d applied, the mark is %s and the state %+v", applied, m.Dir.Stamp().Mark, cluster)
		}
	}
}

// crashing is an engine on which a command about the key "poison" panics.
type crashing struct{ backend.Driver }

type crashingBackend struct{ backend.Backend }

type crashingView struct{ backend.View }

func (c crashing) Open(dir string, opts backend.Options) (backend.Backend, error) {
	be, err := c.Driver.Open(dir, opts)
	return crashingBackend{be}, err
}

func (c crashingBackend) View() (backend.View, error) {
	view, err := c.Backend.View()
	return crashingView{view}, err
}

func (c crashingView) Get(t backend.Table, key []byte) ([]byte, bool, error) {
	if string(key) == "poison" {
		panic("a bug")
	}
	return c.View.Get(t, key)
}

func TestMigrateLeavesAnEntryThatCrashesThisBinary(t *testing.T) {
	m := populated(t, v37)
	m.Append(statetest.Put("before", ""), statetest.Put("poison", ""), statetest.Checkpoint())
	m.Close()
	engines, args := []backend.Driver{crashing{drivers[0]}}, []string{"migrate", "--data-dir", m.Dir.Path(), "--target-version"}
	_, stderr := runOn(t, engines, exitFailure, append(args, "3.4")...)
	mentions(t, stderr, "needs release 3.5.0")
	stdout, stderr := runOn(t, engines, exitOK, append(args, "3.6")...)
	mentions(t, stdout+stderr, "panic: a bug", "applied: 1", "kept: 2")
}

func TestSaveHoldsTheWholeLogAndChangesNothing(t *testing.T) {
	m, want := shared(t, v34), shared(t, v34)
	stored := m.Content()
	upgrade(t, m)
	upgrade(t, want)
	want.Apply()
	path, file := m.Dir.Path(), filepath.Join(t.TempDir(), "backup.db")
	refuse(t, exitFailure, "in use", "snapshot", "save", "--data-dir", path, file)
	m.Close()
	restored := func() []string {
		dir := filepath.Join(t.TempDir(), "restored")
		succeed(t, "snapshot", "restore", file, "--data-dir", dir)
		return statetest.Open(t, dir).Content()
	}

	unchanged(t, path, func() {
		refuse(t, exitUsage, "etcdctl snapshot save", "snapshot", "save", file)
		refuse(t, exitFailure, "inside the data directory", "snapshot", "save", "--data-dir", path, filepath.Join(path, "log", "backup.db"))
		refuse(t, exitFailure, "not a regular file", "snapshot", "save", "--data-dir", path, filepath.Dir(file))
		refuse(t, exitFailure, "cannot write", "snapshot", "save", "--data-dir", path, filepath.Join(file, "missing", "backup.db"))
		mentions(t, succeed(t, "snapshot", "save", "--data-dir", path, file), "0 entries known to be committed, and 7 that may be", "Saved 5 keys")
	})
	statetest.Equal(t, restored(), want.Content())

	segments, err := filepath.Glob(filepath.Join(path, "log", "*.seg"))
	check(t, err)
	check(t, os.WriteFile(segments[0], []byte("damaged"), 0o600))
	unchanged(t, filepath.Dir(file), func() { refuse(t, exitFailure, "--skip-log", "snapshot", "save", "--data-dir", path, file) })
	succeed(t, "snapshot", "save", "--data-dir", path, file, "--skip-log")
	statetest.Equal(t, restored(), stored)
}
