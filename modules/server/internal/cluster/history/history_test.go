package history_test

import (
	"errors"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/history"
	"github.com/rungkv/rung/modules/server/internal/cluster/history/historytest"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
)

// dial follows the handshake of package peer.
func dial(from, to *historytest.Member) error {
	if err := to.Admit(from.ID, from.Summary()); err != nil {
		from.RefusedBy(to.ID, to.Summary())
		return err
	}
	return from.AdmittedBy(to.ID, to.Summary())
}

func connect(t *testing.T, members ...*historytest.Member) {
	t.Helper()
	for i, a := range members {
		for _, b := range members[i+1:] {
			if err := dial(a, b); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func refused(t *testing.T, from, to *historytest.Member) {
	t.Helper()
	if err := dial(from, to); !errors.As(err, new(history.ConflictError)) {
		t.Fatalf("%s dialled %s and got %v", from.ID, to.ID, err)
	}
}

func cluster(t *testing.T) (a, b, c *historytest.Member) {
	t.Helper()
	a, b, c = historytest.Found(t, 1), historytest.Found(t, 2), historytest.Found(t, 3)
	connect(t, a, b, c)
	return a, b, c
}

func TestAMemberThatLostItsDataStopsOnceItCanHaveNoQuorum(t *testing.T) {
	_, b, c := cluster(t)
	if err := errors.Join(b.Restart(), c.Restart()); err != nil {
		t.Fatal(err)
	}
	lost := historytest.Found(t, 1)
	lost.Empty = true
	refused(t, b, lost)
	refused(t, c, lost)
	refused(t, lost, b)
	if lost.Stopped != nil {
		t.Fatal("it stopped for its callers, or for one voter of three")
	}
	refused(t, lost, c)
	if !errors.Is(lost.Stopped, datadir.ErrSuperseded) || b.Stopped != nil || c.Stopped != nil {
		t.Fatalf("the members stopped with %v, %v and %v", lost.Stopped, b.Stopped, c.Stopped)
	}
	connect(t, b, c)
}

func TestMembersThatNeverMetDisagreeOnAThird(t *testing.T) {
	old := historytest.Found(t, 3)
	connect(t, historytest.Found(t, 2), old)
	a, b := historytest.Found(t, 1), historytest.Found(t, 2)
	connect(t, a, b)
	for _, m := range []*historytest.Member{a, b} {
		refused(t, old, m)
		refused(t, m, old)
	}
	if err := errors.Join(a.Stopped, b.Stopped, old.Stopped); err != nil {
		t.Fatalf("no member was superseded, and one stopped: %v", err)
	}
}

func TestAFounderMayStartAfreshUntilThereIsAnEntry(t *testing.T) {
	a, b := historytest.Found(t, 1), historytest.Found(t, 2)
	a.Empty, b.Empty = true, true
	connect(t, a, b)
	again, c := historytest.Found(t, 1), historytest.Found(t, 3)
	connect(t, again, c, b)
	b.Empty = false
	connect(t, again, c, b)
	refused(t, a, b)
}

func TestASoleVoterGivesWayOnlyToAWorkingCluster(t *testing.T) {
	_, b, _ := cluster(t)
	sole := historytest.Found(t, 1)
	sole.Voters, sole.HasLeader = []consensus.ID{1}, true
	if refused(t, b, sole); sole.Stopped != nil {
		t.Fatal("a member with no leader stopped it")
	}
	b.HasLeader = true
	refused(t, b, sole)
	if restart := sole.Restart(); !errors.Is(sole.Stopped, datadir.ErrSuperseded) || !errors.Is(restart, datadir.ErrSuperseded) {
		t.Fatalf("it stopped with %v, and restarted with %v", sole.Stopped, restart)
	}
}

func TestAReleaseThatKeepsNoHistoryIsAdmitted(t *testing.T) {
	a, _, _ := cluster(t)
	if err := a.Admit(2, history.Summary{}); err != nil || len(a.Known()) != 3 {
		t.Fatalf("got %v, and it knows %v", err, a.Known())
	}
}

// A connection is checked once, so a member that admitted both would later carry
// entries from one to the other.
func TestAMemberWithNoEntryDoesNotJoinTwoHistories(t *testing.T) {
	for _, oldFirst := range []bool{true, false} {
		old, wiped, late := historytest.Found(t, 1), historytest.Found(t, 2), historytest.Found(t, 3)
		connect(t, old, historytest.Found(t, 2))
		wiped.Empty, late.Empty = true, true
		first, second := wiped, old
		if oldFirst {
			first, second = old, wiped
		}
		connect(t, first, late)
		refused(t, second, late)
		refused(t, late, second)
		connect(t, first, late)
	}
}
