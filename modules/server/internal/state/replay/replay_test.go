package replay

import (
	"errors"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/raftlog"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

var (
	check    = statetest.Check
	v35, v37 = version.MustParse("3.5"), version.MustParse("3.7")
)

// module's own records change nothing if they are empty, and otherwise add a voter.
type module struct{ consensus.Driver }

func (module) DecodeConfiguration(r consensus.Record, before consensus.Configuration) (*consensus.Configuration, error) {
	if len(r.Data) == 0 {
		return nil, nil
	}
	return &consensus.Configuration{Index: r.Index, Voters: append(slices.Clone(before.Voters), statetest.Peer)}, nil
}

func TestWhichEntriesAreKnownToBeCommitted(t *testing.T) {
	// In a script, p is a put, n a module's empty record, v one that adds a voter,
	// and c stores the commit index.
	for _, tc := range []struct {
		script    string
		shared    bool
		committed consensus.Index
	}{
		{"ppp", false, 3},
		{"pnp", false, 3},
		{"pvp", false, 1},
		{"pvpcp", false, 3},
		{"ppp", true, 0},
		{"pnpcp", true, 3},
	} {
		m := statetest.Found(t, v37)
		if tc.shared {
			m.AddVoter()
		}
		for _, step := range tc.script {
			record := consensus.Record{Index: m.Log.Bounds().Last + 1, Term: m.Machine.Position().Term, Kind: 1}
			switch step {
			case 'p':
				m.Append(statetest.Put("k", "v"))
			case 'c':
				m.Commit()
			case 'v':
				record.Data = []byte("voter")
				fallthrough
			case 'n':
				check(t, m.Log.Append([]consensus.Record{record}))
			}
		}
		at := m.Machine.Position()
		tail, err := Log{Dir: m.Dir, Records: m.Log, Module: module{}}.Tail(t.Context(), at)
		if want := (Tail{at.Index, at.Index + tc.committed, m.Log.Bounds().Last}); err != nil || tail != want {
			t.Errorf("%+v: got %#v and %v, want %#v", tc, tail, err, want)
		}
	}
}

// force closes a member, and returns it as the only one of cluster 99.
func force(t *testing.T, m *statetest.Member) *statetest.Member {
	m.Close()
	dir, err := datadir.OpenExisting(nil, m.Dir.Path())
	check(t, err)
	log, err := raftlog.Open(dir.LogPath(), raftlog.Options{})
	check(t, err)
	_, err = ForceNewCluster(t.Context(), release.Stamped(), Log{Dir: dir, Records: log}, backendtest.Driver{}, 99, 0)
	check(t, errors.Join(err, log.Close(), dir.Close()))

	m = statetest.Open(t, dir.Path())
	cluster, self := m.Members.Current(), []consensus.ID{m.Dir.Stamp().MemberID}
	if cluster.ClusterID != 99 || m.Dir.Stamp().ClusterID != 99 || len(cluster.Members) != 1 || len(cluster.Removed) != 0 ||
		!slices.Equal(cluster.Voters(), self) || !slices.Equal(m.Machine.Position().Configuration.Voters, self) {
		t.Fatalf("the cluster is %+v, at %+v", cluster, m.Machine.Position())
	}
	return m
}

func TestAForcedClusterHasTheWholeLogAndNothingOfTheOthers(t *testing.T) {
	m, want := statetest.Found(t, v37), statetest.Found(t, v37)
	m.Populate()
	want.Populate()
	m.AddVoter()
	self := m.Dir.Stamp().MemberID
	m.Append(statetest.Put("late", "1"), m.Cluster(membership.Hold()),
		alarm.Raise(self, pb.AlarmType_NOSPACE), alarm.Raise(statetest.Peer, pb.AlarmType_CORRUPT))
	want.Apply(statetest.Put("late", "1"))

	// A held cluster cannot store the gaps of its two jumps.
	m = force(t, force(t, m))
	check(t, want.Machine.UpdateKeys(func(keys *mvcc.Writer) error {
		keys.JumpTo(keys.Revision()+2*mvcc.FixedJump, keys.Revision()+2*mvcc.FixedJump)
		return nil
	}))
	statetest.Equal(t, m.Content(), want.Content())
	if alarms := m.Alarms.All(); !slices.Equal(alarms, []alarm.Alarm{{Member: self, Type: pb.AlarmType_NOSPACE}}) {
		t.Errorf("the alarms are %v", alarms)
	}
	if v := m.Members.Current().Version; v.Cluster != v37 || !v.Held {
		t.Errorf("the version state is %+v", v)
	}
}

func TestAForcedClusterThatMayRiseKeepsItsHistory(t *testing.T) {
	m := statetest.Found(t, v37)
	m.Populate()
	m.AddVoter()
	before, history := m.Keys.Summary(), m.Content()[1:]

	m = force(t, m)
	statetest.Equal(t, m.Content()[1:], history)
	if after := m.Keys.Summary(); after.Revision < before.Revision+mvcc.FixedJump || after.CompactRevision != before.CompactRevision {
		t.Errorf("the store went from %+v to %+v", before, after)
	}
	if !m.Members.Enabled(release.RevisionGaps) || m.Dir.StorageVersion() != m.Members.ClusterVersion() {
		t.Errorf("the cluster is at %s, and the storage at %s", m.Members.ClusterVersion(), m.Dir.StorageVersion())
	}
}

// The flag may have been left in a unit file since an earlier recovery.
func TestOneOfSeveralRestoredMembersIsNotForced(t *testing.T) {
	dir, err := datadir.OpenNew(nil, t.TempDir())
	check(t, err)
	gen, err := dir.NewGeneration()
	check(t, err)
	be, err := backendtest.Driver{}.Open(gen.Path(), backend.Options{})
	check(t, err)
	stamp := datadir.Stamp{Storage: v35, Backend: backendtest.Driver{}.Name(), Consensus: statetest.Consensus}
	check(t, storage.Write(be, func(b backend.Batch) error {
		cluster, err := membership.Found(b, "token", []membership.Founder{
			{Name: "one", PeerURLs: []string{"http://127.0.0.1:2380"}}, {Name: "two", PeerURLs: []string{"http://127.0.0.1:2381"}},
		})
		check(t, err)
		stamp.ClusterID, stamp.MemberID = cluster.ClusterID, cluster.Members[0].ID
		return machine.Found(b, cluster.Voters())
	}))
	check(t, errors.Join(be.Close(), dir.Create(stamp, gen)))
	log, err := raftlog.Open(dir.LogPath(), raftlog.Options{})
	check(t, err)

	_, err = ForceNewCluster(t.Context(), release.Stamped(), Log{Dir: dir, Records: log}, backendtest.Driver{}, 99, 0)
	if err == nil || !strings.Contains(err.Error(), "would split") || dir.Stamp() != stamp {
		t.Errorf("got %v, and the stamp %+v", err, dir.Stamp())
	}
	check(t, errors.Join(log.Close(), dir.Close()))
}

func TestAForcedClusterFinishesADowngrade(t *testing.T) {
	for _, removed := range []bool{false, true} {
		m := statetest.Found(t, v37)
		m.Populate()
		m.AddVoter()
		self, binary := m.Dir.Stamp().MemberID, release.Stamped().Range()
		m.Append(m.Cluster(membership.Announce(membership.Identity{ID: statetest.Peer, Name: "peer"}, binary)), m.Cluster(membership.Downgrade(v35)))
		if removed {
			m.Append(m.Cluster(membership.Remove(self)))
		}
		m = force(t, m)
		m.Apply(m.Cluster(membership.Announce(membership.Identity{ID: self, Name: "one"}, binary)))
		step := m.Members.Current().Version.NextStep(version.Local{ID: self, Range: binary, Storage: m.Dir.StorageVersion(), Announced: true})
		if step.Action != version.Migrate || step.Version != v35 || step.Index > m.Machine.Position().Index {
			t.Errorf("removed %t: the next step is %+v", removed, step)
		}
	}
}

func TestAnEntryWithAnotherResultAfterTheMigrationIsAConflict(t *testing.T) {
	newest := release.Stamped().Version()
	m := statetest.Found(t, newest)
	m.AddVoter()
	m.Append(&recordpb.Command{Op: &recordpb.Command_Move{Move: &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Seed{}}}})
	m.Read(func(view backend.View) {
		for _, target := range []version.Version{newest, v37} {
			r, err := Rehearse(t.Context(), release.Stamped(), Log{Dir: m.Dir, Records: m.Log}, view, target, 1)
			check(t, errors.Join(err, r.Failure))
			if (r.Conflict != nil) != (target == v37) {
				t.Errorf("the start of a move, migrated to %s: got %v", target, r.Conflict)
			}
		}
	})
}
