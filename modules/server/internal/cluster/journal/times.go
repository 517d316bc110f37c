package journal

import (
	"context"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/proposer"
	"github.com/rungkv/rung/modules/server/internal/cluster/tasks"
)

const (
	// A member that is out of touch for less than shortAbsence still knows the times well enough.
	shortAbsence = time.Second
	maxAbsences  = 1024
)

// absences are the times in which the cluster may have made revisions that this member
// applied much later.
type absences struct {
	// inTouch is false from the start, and from each change of leader, until the member has caught up.
	inTouch bool
	// left is the last entry from before that.
	left Entry
	past []absence
}

type absence struct{ from, until int64 }

// RevisionAt returns the revision that the cluster had at a time, and when it had reached that.
// It does not know a time before the journal, or one at which this member was cut off.
func (j *Journal) RevisionAt(t time.Time) (revision int64, asOf time.Time, known bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	at := t.UnixMicro()
	if !j.inTouch && at > j.left.UnixMicro || slices.ContainsFunc(j.past, func(a absence) bool { return a.from < at && at < a.until }) {
		return 0, time.Time{}, false
	}
	for _, e := range slices.Backward(j.entries) {
		if e.UnixMicro <= at {
			return e.Revision, e.Time(), true
		}
	}
	return 0, time.Time{}, false
}

// Follow notes when the member is out of touch with the leader, until ctx ends.
func (j *Journal) Follow(ctx context.Context, leadership *proposer.Leadership, barrier func(context.Context) error) {
	tasks.UnderLeader(ctx, func(leader consensus.ID) bool { return leader != 0 }, leadership, barrier, func(term context.Context) {
		j.caughtUp()
		<-term.Done()
		j.lostTouch()
	})
}

func (j *Journal) lostTouch() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.inTouch, j.left = false, j.last()
}

func (j *Journal) caughtUp() {
	j.mu.Lock()
	defer j.mu.Unlock()
	last := j.last()
	if last.Revision != j.left.Revision && last.Time().Sub(j.left.Time()) > shortAbsence {
		j.past = append(j.past, absence{j.left.UnixMicro, last.UnixMicro})
	}
	if len(j.past) > maxAbsences {
		j.past = j.past[1:]
		j.past[0].from = 0
	}
	j.inTouch = true
}
