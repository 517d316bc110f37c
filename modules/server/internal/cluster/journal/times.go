package journal

import (
	"context"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/proposer"
	"github.com/rungkv/rung/modules/server/internal/cluster/tasks"
)

// shortAbsence outlasts an election. What a member applies within it was not committed much earlier.
const shortAbsence = 5 * time.Second

// touch tells whether the member applies entries about when the cluster commits them.
type touch struct {
	// inTouch is false from the start, and from each change of leader, until the member has caught up.
	inTouch bool
	// lost is when that change was, and zero at the start.
	lost time.Time
}

func (t touch) late() bool { return !t.inTouch && time.Since(t.lost) > shortAbsence }

// RevisionAt returns the revision that the cluster had at a time, and when it had reached that.
// It does not know a time before the journal, or one at which this member was cut off.
func (j *Journal) RevisionAt(t time.Time) (revision int64, asOf time.Time, known bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	at, nextLate := t.UnixMicro(), !j.inTouch
	for i := len(j.entries) - 1; i >= 0; i-- {
		e := j.entries[i]
		if e.UnixMicro > at {
			nextLate = e.Late
		} else if e.Late || nextLate && e.UnixMicro < at {
			break
		} else {
			return e.Revision, e.Time(), true
		}
	}
	return 0, time.Time{}, false
}

// Follow notes when the member is out of touch with the leader, until ctx ends.
func (j *Journal) Follow(ctx context.Context, leadership *proposer.Leadership, barrier func(context.Context) error) {
	tasks.UnderLeader(ctx, func(leader consensus.ID) bool { return leader != 0 }, leadership, barrier, func(term context.Context) {
		j.setTouch(touch{inTouch: true})
		<-term.Done()
		j.setTouch(touch{lost: time.Now()})
	})
}

func (j *Journal) setTouch(now touch) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.touch = now; now.inTouch && j.last().Late {
		j.add(Entry{Step: j.last().Step, UnixMicro: j.host.Now().UnixMicro()})
	}
}
