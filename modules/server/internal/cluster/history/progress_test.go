package history_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/history"
	"github.com/rungkv/rung/modules/server/internal/cluster/history/historytest"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
)

// meet has two members dial each other, as they do whenever one has dialled.
func meet(t *testing.T, a, b *historytest.Member) {
	t.Helper()
	connect(t, a, b)
	connect(t, b, a)
}

func ask(t *testing.T, from, to *historytest.Member) {
	t.Helper()
	progress, err := to.Report()
	if err := errors.Join(err, from.Heard(to.ID, progress)); err != nil {
		t.Fatal(err)
	}
}

func restart(t *testing.T, members ...*historytest.Member) {
	t.Helper()
	for _, m := range members {
		if err := m.Restart(); err != nil {
			t.Fatal(err)
		}
	}
}

// expectStopped has a copy meet a member that knows better.
func expectStopped(t *testing.T, copied, witness *historytest.Member) {
	t.Helper()
	if err := dial(witness, copied); !errors.As(err, new(history.RevertedError)) || copied.Stopped != nil {
		t.Fatalf("the copy answered a caller with %v, and stopped with %v", err, copied.Stopped)
	}
	if err := dial(copied, witness); !errors.As(err, new(history.RevertedError)) {
		t.Fatalf("the copy dialled, and got %v", err)
	}
	if again := copied.Restart(); !errors.Is(copied.Stopped, datadir.ErrSuperseded) || !errors.Is(again, datadir.ErrSuperseded) || witness.Stopped != nil {
		t.Fatalf("the copy stopped with %v and restarted with %v; the other stopped with %v", copied.Stopped, again, witness.Stopped)
	}
}

func TestACopyFromAnEarlierRunStopsHoweverOftenItHasStarted(t *testing.T) {
	a, b, _ := cluster(t)
	copied := a.Copy(t)
	restart(t, a)
	meet(t, a, b)
	restart(t, b)
	for range 20 {
		restart(t, copied)
	}
	expectStopped(t, copied, b)

	restart(t, a, b)
	meet(t, a, b)
}

func TestACopyStopsAfterOverrunningTheOriginalWithAMemberThatKnewNoBetter(t *testing.T) {
	a, b, c := cluster(t)
	copied := a.Copy(t)
	restart(t, a)
	meet(t, a, b)
	for range 3 {
		restart(t, copied)
		meet(t, copied, c)
	}
	meet(t, b, c)
	expectStopped(t, copied, b)
}

func TestACopyFromTheSameRunStopsForALaterEntryOrTerm(t *testing.T) {
	for name, advance := range map[string]func(*historytest.Member){
		"entry": func(m *historytest.Member) { m.Applied++ },
		"term":  func(m *historytest.Member) { m.Term++ },
	} {
		t.Run(name, func(t *testing.T) {
			a, b, c := cluster(t)
			copied := a.Copy(t)
			advance(a)
			ask(t, b, a)
			ask(t, c, b)
			restart(t, c)
			expectStopped(t, copied, c)
		})
	}
}

func TestACopyThatHasLostNothingIsAdmitted(t *testing.T) {
	a, b, c := cluster(t)
	a.Applied = 9
	ask(t, b, a)
	copies := []*historytest.Member{a.Copy(t), b.Copy(t), c.Copy(t)}
	restart(t, a) // It meets nobody.
	meet(t, copies[0].Copy(t), b.Copy(t))

	meet(t, a, b)
	a.Applied = 20
	ask(t, b, a)
	connect(t, copies...)
}

func TestAMemberThatMissedManyRunsIsNoWitnessAgainstThem(t *testing.T) {
	a, b, c := cluster(t)
	meet(t, a, c)
	for range 12 {
		restart(t, a)
		meet(t, a, b)
	}
	meet(t, a, c)
}

func TestTheProgressOfARemovedMemberIsDropped(t *testing.T) {
	a, b, c := cluster(t)
	meet(t, a, c)
	a.Removed = []consensus.ID{c.ID}
	ask(t, a, b)
	if _, kept := a.Summary().Progress[c.ID]; kept {
		t.Fatal("it is kept")
	}
}

func TestAMemberOutlivesAFailureToStoreWhatItHears(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, _ := cluster(t)
		meet(t, a, b)
		copied := a.Copy(t)
		// The file cannot be opened for a while, as when the process is out of descriptors.
		file := filepath.Join(b.Dir.Path(), "progress")
		if err := os.Rename(file, file+".away"); err != nil {
			t.Fatal(err)
		}
		a.Applied++
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		time.AfterFunc(22*time.Second, func() { _ = os.Rename(file+".away", file) }) // the restart shows a failure
		b.Run(ctx, callsTo{Member: a}, func() []consensus.ID { return []consensus.ID{a.ID} })
		if b.Stopped != nil {
			t.Fatal(b.Stopped)
		}
		restart(t, b)
		expectStopped(t, copied, b)
	})
}

// callsTo is a transport on which one member answers.
type callsTo struct {
	consensus.Transport
	*historytest.Member
}

func (callsTo) Serve(consensus.Handler) func() { return func() {} }

func (c callsTo) Call(context.Context, consensus.ID, []byte) ([]byte, error) {
	progress, err := c.Report()
	if err != nil {
		return nil, err
	}
	return json.Marshal(progress)
}

func TestADirectoryWithNoHistoryIsRefusedByMembersThatNeverSawItStart(t *testing.T) {
	old, a, b := historytest.Found(t, 3), historytest.Found(t, 1), historytest.Found(t, 2)
	meet(t, a, b)
	a.Awaited = []consensus.ID{old.ID}
	for range 2 {
		refused(t, old, a)
		refused(t, a, old)
	}
	a.Awaited = nil
	meet(t, old, a)
}

func TestALoneFounderGivesWayToAClusterThatKnowsOtherDataAtItsAddress(t *testing.T) {
	knows := func(id consensus.ID, hasLeader bool) history.Summary {
		return history.Summary{Founders: datadir.History{id: "other"}, HasLeader: hasLeader, Names: map[consensus.ID]string{9: "m1", 8: "stranger"}}
	}
	for name, tc := range map[string]struct {
		lone   bool
		target consensus.ID
		caller history.Summary
		stops  bool
	}{
		"the cluster was forced":         {true, 1, knows(1, false), true},
		"the cluster was restored":       {true, 9, knows(9, true), true},
		"a leftover of a former cluster": {true, 9, knows(9, false), false},
		"a stranger had its address":     {true, 8, knows(8, true), false},
		"the caller never met it":        {true, 1, knows(2, true), false},
		"this member was forced":         {false, 1, knows(1, true), false},
	} {
		m := historytest.Found(t, 1)
		m.Lone = tc.lone
		m.CalledByOtherCluster(8, 2, tc.target, tc.caller)
		if again := m.Restart(); (m.Stopped != nil) != tc.stops || (again != nil) != tc.stops {
			t.Errorf("%s: it stopped with %v, and restarted with %v", name, m.Stopped, again)
		} else if tc.stops {
			for _, err := range []error{m.Stopped, again, m.Dir.CheckHistory()} {
				if err == nil || !strings.Contains(err.Error(), "`etcdctl member remove "+tc.target.String()+"`") {
					t.Errorf("%s: the listed ID is not in: %v", name, err)
				}
			}
		}
	}

	_, b, _ := cluster(t)
	lone := historytest.Found(t, 1)
	lone.Lone = true
	if refused(t, b, lone); !errors.Is(lone.Stopped, datadir.ErrSuperseded) {
		t.Errorf("a member of its own cluster called, and it stopped with %v", lone.Stopped)
	}
}
