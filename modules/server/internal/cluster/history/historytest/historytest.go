// Package historytest gives tests a history checker on a real data directory.
package historytest

import (
	"log/slog"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/cluster/history"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
)

// Member is a founder. The test sets what its Raft node would report.
type Member struct {
	*history.Checker
	ID  consensus.ID
	Dir *datadir.Dir

	Empty, HasLeader, Lone   bool
	Voters, Awaited, Removed []consensus.ID
	// Applied is the member's applied index, at which its log also ends.
	Applied consensus.Index
	Term    consensus.Term
	// Terms holds the entries' terms, where they are not zero.
	Terms map[consensus.Index]consensus.Term
	// Stopped is the reason that the checker gave for stopping the member.
	Stopped error
}

// Found returns one of the voters 1, 2 and 3, with a new directory.
func Found(t *testing.T, id consensus.ID) *Member {
	t.Helper()
	dir := open(t, t.TempDir())
	generation, err := dir.NewGeneration()
	must(t, err)
	must(t, dir.Create(datadir.Stamp{Storage: version.MustParse("3.4"), Backend: "none", Consensus: "none", ClusterID: 7, MemberID: id}, generation))
	m := &Member{ID: id, Dir: dir, Voters: []consensus.ID{1, 2, 3}, Terms: map[consensus.Index]consensus.Term{}}
	must(t, m.Restart())
	return m
}

// Restart replaces the checker with one that knows only what is stored.
func (m *Member) Restart() (err error) {
	m.Checker, err = history.New(history.Config{
		Self: m.ID, Store: m.Dir, Logger: slog.New(slog.DiscardHandler),
		Log:       log{m},
		Position:  func() consensus.Position { return consensus.Position{Index: m.Applied, Term: m.Terms[m.Applied]} },
		Started:   func() bool { return !m.Empty },
		Awaited:   func() []consensus.ID { return m.Awaited },
		Removed:   func(id consensus.ID) bool { return slices.Contains(m.Removed, id) },
		Names:     func() map[consensus.ID]string { return map[consensus.ID]string{m.ID: "m" + m.ID.String()} },
		Lone:      func() bool { return m.Lone },
		Empty:     func() bool { return m.Empty },
		HasLeader: func() bool { return m.HasLeader },
		Voters:    func() []consensus.ID { return m.Voters },
		Stop:      func(err error) { m.Stopped = err },
	})
	return err
}

// Copy returns the member as it would start from a copy of its directory.
func (m *Member) Copy(t *testing.T) *Member {
	t.Helper()
	path := t.TempDir()
	must(t, os.CopyFS(path, os.DirFS(m.Dir.Path())))
	copied := *m
	copied.Dir, copied.Terms = open(t, path), maps.Clone(m.Terms)
	must(t, copied.Restart())
	return &copied
}

func open(t *testing.T, path string) *datadir.Dir {
	t.Helper()
	release := version.MustParse("3.4")
	dir, err := datadir.Open(path, datadir.Wants{Range: version.Range{Oldest: release, Newest: release}})
	must(t, err)
	t.Cleanup(func() { must(t, dir.Close()) })
	return dir
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type log struct{ m *Member }

func (l log) Bounds() consensus.Bounds                       { return consensus.Bounds{Last: l.m.Applied} }
func (l log) HardState() consensus.HardState                 { return consensus.HardState{Term: l.m.Term} }
func (l log) Term(i consensus.Index) (consensus.Term, error) { return l.m.Terms[i], nil }
func (log) Sync() error                                      { return nil }
