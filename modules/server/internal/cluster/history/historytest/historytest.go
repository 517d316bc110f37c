// Package historytest gives tests a history checker on a real data directory.
package historytest

import (
	"log/slog"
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

	Empty, HasLeader bool
	Voters           []consensus.ID
	// Stopped is the reason that the checker gave for stopping the member.
	Stopped error
}

// Found returns one of the voters 1, 2 and 3, with a new directory.
func Found(t *testing.T, id consensus.ID) *Member {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, err := datadir.Open(t.TempDir(), datadir.Wants{})
	must(err)
	t.Cleanup(func() { must(dir.Close()) })
	generation, err := dir.NewGeneration()
	must(err)
	must(dir.Create(datadir.Stamp{Storage: version.MustParse("3.4"), Backend: "none", Consensus: "none", ClusterID: 7, MemberID: id}, generation))
	m := &Member{ID: id, Dir: dir, Voters: []consensus.ID{1, 2, 3}}
	must(m.Restart())
	return m
}

// Restart replaces the checker with one that knows only what is stored.
func (m *Member) Restart() (err error) {
	m.Checker, err = history.New(history.Config{
		Self: m.ID, Store: m.Dir, Logger: slog.New(slog.DiscardHandler),
		Empty:     func() bool { return m.Empty },
		HasLeader: func() bool { return m.HasLeader },
		Voters:    func() []consensus.ID { return m.Voters },
		Stop:      func(err error) { m.Stopped = err },
	})
	return err
}
