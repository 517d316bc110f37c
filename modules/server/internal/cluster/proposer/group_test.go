package proposer

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// trip is how long the log of a [leading] takes.
const trip = time.Millisecond

// leading is a leader's group, with a log that notes whose commands each entry holds.
type leading struct {
	*group
	t    *testing.T
	busy atomic.Bool
	last map[consensus.ID]uint64

	noting  sync.Mutex
	entries [][]consensus.ID
	refused []consensus.ID
}

func lead(t *testing.T) *leading {
	l := &leading{t: t, last: map[consensus.ID]uint64{}}
	leadership := new(Leadership)
	leadership.OnLeader(self, 1)
	l.group = newGroup(l, leadership, &trips{recent: trip}, func(member consensus.ID) {
		l.noting.Lock()
		defer l.noting.Unlock()
		l.refused = append(l.refused, member)
	})
	return l
}

func (l *leading) Propose(entry []byte) error {
	if l.busy.Load() {
		return consensus.ErrBusy
	}
	proposals, err := command.Unpack(entry)
	var members []consensus.ID
	for _, p := range proposals {
		members = append(members, consensus.ID(p.Member))
	}
	l.noting.Lock()
	defer l.noting.Unlock()
	l.entries = append(l.entries, members)
	return err
}

// send offers some commands of a member that has a number of them open, these included.
func (l *leading) send(from consensus.ID, commands, open, size int) {
	p := &recordpb.Proposal{Member: uint64(from), Boot: 1}
	l.last[from] += uint64(open)
	for n := commands - 1; n >= 0; n-- {
		p.Envelopes = append(p.Envelopes, &recordpb.Envelope{Sequence: l.last[from] - uint64(n), Command: make([]byte, size)})
	}
	p.Floor = l.last[from] + 1 - uint64(open)
	entry, err := command.Pack(p)
	if err != nil {
		l.t.Fatal(err)
	}
	l.take(from, entry)
}

func (l *leading) expect(want ...[]consensus.ID) {
	l.t.Helper()
	synctest.Wait()
	l.noting.Lock()
	defer l.noting.Unlock()
	if !slices.EqualFunc(l.entries, want, slices.Equal) {
		l.t.Fatalf("the log got %v, want %v", l.entries, want)
	}
	l.entries = nil
}

// crowd makes the group expect about a hundred callers.
func (l *leading) crowd() {
	l.send(2, 100, 100, 1)
	l.expect([]consensus.ID{2})
}

func TestAFewCallersNeverWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := lead(t)
		for round := range 30 {
			member := consensus.ID(1 + round%3)
			l.send(member, 1, 2, 1)
			l.expect([]consensus.ID{member})
		}
	})
}

func TestEntriesWaitForTheExpectedCallersButNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := lead(t)
		l.crowd()
		l.send(2, 40, 40, 1)
		l.send(3, 1, 1, 1)
		l.expect()
		l.send(2, 50, 90, 1)
		l.expect([]consensus.ID{2, 3, 2})

		l.send(2, 50, 50, 1)
		time.Sleep(waitPerTrip*trip - time.Nanosecond)
		l.expect()
		time.Sleep(time.Nanosecond)
		l.expect([]consensus.ID{2})
	})
}

func TestACallerThatIsLeftAloneWaitsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := lead(t)
		l.crowd()
		time.Sleep(waitPerTrip * trip)
		for range 3 {
			l.send(3, 1, 1, 1)
			l.expect([]consensus.ID{3})
		}
	})
}

func TestAJoinedEntryStaysWithinTheSizeOfOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := lead(t)
		l.crowd()
		l.send(1, 1, 1, maxEntryBytes/2)
		l.send(2, 1, 1, maxEntryBytes/2)
		l.send(3, 1, 1, maxEntryBytes)
		l.expect([]consensus.ID{1}, []consensus.ID{2}, []consensus.ID{3})
	})
}

func TestARefusalReachesEachMemberThatItIsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := lead(t)
		l.crowd()
		l.send(1, 1, 1, 1)
		l.send(3, 1, 1, 1)
		l.busy.Store(true)
		if held := l.held(3, 1, 1); held != nil || !slices.Equal(l.refused, []consensus.ID{1, 3}) {
			t.Errorf("the leader claims %v, and has refused %v", held, l.refused)
		}

		// An answer leaves no entry waiting that it does not name.
		l.busy.Store(false)
		l.send(3, 1, 1, 1)
		if held := l.held(3, 1, 1); !slices.Equal(held, []command.Sequence{2}) {
			t.Errorf("the leader claims %v", held)
		}
		l.expect([]consensus.ID{3})
	})
}

func TestTheLeaderOffersItsOwnRefusedEntryAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, leadership, w := start(t)
		leadership.OnLeader(self, 1)
		put(t.Context(), p)
		w.busy.Store(true)
		put(t.Context(), p)
		w.expect(message{self, 1, []uint64{1}})
		w.busy.Store(false)
		time.Sleep(retryPause)
		w.expect(message{self, 1, []uint64{2}})
	})
}

func TestALoneCallerBehindALostEntryDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := lead(t)
		for behind := range 100 {
			l.send(2, 1, 1+behind, 1)
			l.expect([]consensus.ID{2})
		}
	})
}
