package journal

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/cluster/proposer"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
)

func step(revision int64) machine.Step {
	return machine.Step{Index: consensus.Index(revision), Revision: revision}
}

// follow returns a journal at revision 1, of a member that has a leader.
func follow(t *testing.T, events bool) (*Journal, *proposer.Leadership) {
	j, leadership := New(host.Host{}, events), new(proposer.Leadership)
	j.Loaded(step(1))
	leadership.OnLeader(1, 1)
	go j.Follow(t.Context(), leadership, context.Context.Err)
	synctest.Wait()
	return j, leadership
}

func expectRevision(t *testing.T, j *Journal, at time.Time, want int64) {
	t.Helper()
	if got, _, known := j.RevisionAt(at); got != want || known != (want != 0) {
		t.Fatalf("at %v: revision %d, known %t; want %d", at, got, known, want)
	}
}

func TestOldTimesAreKeptToTheSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, _ := follow(t, false)
		j.limit = 1000 * entryBytes
		start := time.Now()
		time.Sleep(5 * time.Millisecond)
		for revision := int64(2); revision <= 10_001; revision++ {
			j.Committed(step(revision), nil)
			time.Sleep(10 * time.Millisecond)
		}
		if len(j.entries) > 1000 {
			t.Fatalf("%d entries", len(j.entries))
		}
		expectRevision(t, j, start.Add(-time.Second), 0)
		for second := range int64(100) {
			expectRevision(t, j, start.Add(time.Duration(second)*time.Second), 1+100*second)
		}
		expectRevision(t, j, time.Now().Add(-35*time.Millisecond), 9998)
	})
}

func TestAJournalThatHasDroppedEventsSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, _ := follow(t, true)
		large := &auth.Difference{State: auth.State{Roles: []*authpb.Role{{Name: make([]byte, 1<<20)}}}}
		for revision := int64(2); revision < 100; revision++ {
			j.Committed(step(revision), []machine.Event{{Step: step(revision), Auth: large}})
		}
		if _, complete := j.After(step(60)); complete || j.bytes > maxBytes {
			t.Fatalf("it holds %d bytes, and is complete: %t", j.bytes, complete)
		}
		if entries, complete := j.After(step(90)); !complete || len(entries) != 2*9 {
			t.Fatalf("%d entries, complete: %t", len(entries), complete)
		}
	})
}

func TestAMemberThatWasCutOffDoesNotKnowThatTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, leadership := follow(t, false)
		away := func(caughtUp int64) (during time.Time) {
			time.Sleep(time.Minute)
			leadership.OnLeader(0, 1)
			time.Sleep(time.Minute)
			during = time.Now()
			expectRevision(t, j, during, 0)
			time.Sleep(time.Minute)
			j.Committed(step(caughtUp), nil)
			leadership.OnLeader(2, 2)
			synctest.Wait()
			return during
		}
		j.Committed(step(2), nil)
		before := time.Now()
		expectRevision(t, j, away(2), 2) // nothing happened meanwhile
		expectRevision(t, j, away(9), 0)
		expectRevision(t, j, before, 2)
		expectRevision(t, j, time.Now(), 9)
	})
}
