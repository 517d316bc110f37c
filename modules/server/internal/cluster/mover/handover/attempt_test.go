package handover

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

var errLost = errors.New("the reply was lost")

// memoryLog applies commands at once. It has only the methods that its tests reach.
type memoryLog struct {
	Log

	mu      sync.Mutex
	state   move.State
	changed chan struct{}
	// down fails every proposal.
	down bool
}

func newLog(phase move.Phase) *memoryLog {
	return &memoryLog{state: move.State{Phase: phase, Safeguards: move.Safeguards{Key: "key", Closed: true}}, changed: make(chan struct{})}
}

func (l *memoryLog) States() wake.Watch[move.State] {
	return func() (move.State, <-chan struct{}) {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.state, l.changed
	}
}

func (l *memoryLog) State() move.State {
	s, _ := l.States()()
	return s
}

func (l *memoryLog) Propose(ctx context.Context, at move.Stamp, c *recordpb.MoveCommand) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down || ctx.Err() != nil {
		return errLost
	}
	next, err := l.state.Next(move.Facts{}, at.Command(c).GetMove())
	if err == nil {
		close(l.changed)
		l.state, l.changed = next, make(chan struct{})
	}
	return err
}

func (l *memoryLog) setDown(down bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = down
}

func TestHoldReportsWhichEndingCounts(t *testing.T) {
	const limit = 2 * time.Second
	var (
		cutOver, own   = Step{Run: (*Attempt).beginCutOver}, Step{Run: (*Attempt).own}
		back, handBack = Step{Run: (*Attempt).beginReturn}, Step{Run: (*Attempt).handBack}

		fail    = Step{Name: "fail", Run: func(*Attempt, context.Context) error { return errLost }}
		hang    = Step{Name: "hang", Run: func(_ *Attempt, ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}
		second  = Step{Run: func(_ *Attempt, ctx context.Context) error { return wake.Sleep(ctx, time.Second) }}
		aborted = Step{Run: (*Attempt).abort}
		noLog   = Step{Run: func(a *Attempt, _ context.Context) error { a.Log.(*memoryLog).setDown(true); return nil }}
	)
	unanswered := func(s Step) Step {
		return Step{Run: func(a *Attempt, ctx context.Context) error { return errors.Join(s.Run(a, ctx), errLost) }}
	}
	for name, c := range map[string]struct {
		from, to move.Phase
		steps    []Step
		held     time.Duration
		says     string
	}{
		"a cut-over":                   {move.Following, move.Trailing, []Step{cutOver, second, own}, time.Second, ""},
		"a return":                     {move.Trailing, move.Following, []Step{back, handBack}, 0, ""},
		"a step fails":                 {move.Following, move.Following, []Step{cutOver, fail, own}, 0, "failed and was aborted after 0s (fail: the reply was lost)"},
		"a step of a return fails":     {move.Trailing, move.Trailing, []Step{back, fail, handBack}, 0, "failed and was aborted"},
		"a step hangs":                 {move.Following, move.Following, []Step{cutOver, hang, own}, limit, "ran out of time and was aborted after 2s (hang: "},
		"another leader aborts":        {move.Following, move.Following, []Step{cutOver, aborted, own}, 0, "nothing has changed"},
		"the beginning gets no answer": {move.Following, move.Following, []Step{unanswered(cutOver), own}, 0, "nothing has changed"},
		"the take-over gets no answer": {move.Following, move.Trailing, []Step{cutOver, unanswered(own)}, 0, ""},
		"the hand-back gets no answer": {move.Trailing, move.Following, []Step{back, unanswered(handBack)}, 0, ""},
		"the abort fails too":          {move.Following, move.CuttingOver, []Step{cutOver, noLog, own}, 0, "the outcome is unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				log := newLog(c.from)
				held, err := (&Attempt{Log: log}).Hold(t.Context(), limit, c.steps)
				if (err == nil) != (c.says == "") || err != nil && !strings.Contains(err.Error(), c.says) {
					t.Errorf("the error is %v; want %q", err, c.says)
				}
				if phase := log.State().Phase; phase != c.to || held != c.held {
					t.Errorf("the phase is %s after %s; want %s after %s", phase, held, c.to, c.held)
				}
			})
		})
	}
}

// alarmed is a source with a list of alarms.
type alarmed struct {
	Source
	alarms []*pb.AlarmMember
	lifted []uint64
}

func (s *alarmed) Alarms(context.Context) ([]*pb.AlarmMember, error) { return s.alarms, nil }

func (s *alarmed) Lift(_ context.Context, id uint64) error {
	s.lifted = append(s.lifted, id)
	return nil
}

func corrupt(f move.Fence) *pb.AlarmMember {
	return &pb.AlarmMember{Alarm: pb.AlarmType_CORRUPT, MemberID: uint64(f)}
}

func TestOnlyTheFencesOfEndedAttemptsAreLifted(t *testing.T) {
	s, old := move.State{Phase: move.CuttingOver, Stamp: move.Stamp{Attempt: 3}}, corrupt(move.FenceOf(clusterID, 2))
	if err := CheckAlarms(clusterID, s, []*pb.AlarmMember{old}); err != nil {
		t.Error(err)
	}
	for name, kept := range map[string]*pb.AlarmMember{
		"the present fence": corrupt(move.FenceOf(clusterID, 3)),
		"a later fence":     corrupt(move.FenceOf(clusterID, 4)),
		"the final fence":   corrupt(move.FinalFence(clusterID)),
		"another cluster's": corrupt(move.FenceOf(clusterID+1, 2)),
		"NOSPACE":           {Alarm: pb.AlarmType_NOSPACE, MemberID: old.MemberID},
	} {
		source := &alarmed{alarms: []*pb.AlarmMember{kept, old}}
		if err := LiftFences(t.Context(), clusterID, s, source); err != nil || !slices.Equal(source.lifted, []uint64{old.MemberID}) {
			t.Errorf("beside %s it lifted %x: %v", name, source.lifted, err)
		}
		if CheckAlarms(clusterID, s, source.alarms) == nil {
			t.Errorf("%s passes the check", name)
		}
	}
}

func TestAFenceThatMayNotHaveHeldFailsItsCheck(t *testing.T) {
	own, old := corrupt(move.FenceOf(clusterID, 3)), corrupt(move.FenceOf(clusterID, 2))
	for says, alarms := range map[string][]*pb.AlarmMember{
		"":         {old, own},
		"disarmed": {old},
		"NOSPACE":  {own, {Alarm: pb.AlarmType_NOSPACE, MemberID: 1}},
	} {
		a := Attempt{ClusterID: clusterID, At: move.Stamp{Attempt: 3}, Source: &alarmed{alarms: alarms}}
		if err := a.checkFence(t.Context()); (err == nil) != (says == "") || err != nil && !strings.Contains(err.Error(), says) {
			t.Errorf("with %v the error is %v; want %q", alarms, err, says)
		}
	}
}
