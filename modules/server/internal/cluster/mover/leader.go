package mover

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

const (
	// A task that fails is repeated after pauses between these two.
	firstPause   = 20 * time.Millisecond
	longestPause = 5 * time.Second

	pollInterval   = time.Second
	verifyInterval = 10 * time.Minute
)

// leader is the agent during one term in which its member leads.
type leader struct {
	*Agent
	// term ends with the leadership.
	term context.Context
	// stepping is held during an operator's step.
	stepping lock
	// trail is nil unless the replay is running.
	trail    atomic.Pointer[trail]
	progress atomic.Pointer[string]
	// mirrored is the member of the source that the mirror watches.
	mirrored atomic.Pointer[source.Member]

	mu       sync.Mutex
	problems map[string]string
	// compared is the time of the last comparison with the source.
	compared time.Time
}

// task is background work that belongs to some states.
type task struct {
	name   string
	during func(move.State) bool
	// run is repeated. Its context ends once during no longer holds.
	run func(context.Context, move.State) error
	// interval is the pause after a run that succeeds.
	interval time.Duration
}

// The tasks that run for long, and say themselves when they have got going.
const (
	copying  = "copy the source"
	trailing = "replay into the source"
)

func in(phases ...move.Phase) func(move.State) bool {
	return func(s move.State) bool { return slices.Contains(phases, s.Phase) }
}

func (l *leader) tasks() []task {
	following := in(move.Following)
	return []task{
		{copying, in(move.Seeding, move.Following, move.CuttingOver), l.copy, 0},
		{"copy the source's leases", following, l.leasePoller(), pollInterval},
		{"copy the source's users and roles", following, l.pollAuth, pollInterval},
		{"copy the source's compaction", following, l.withSource(l.pollCompaction), pollInterval},
		{"compare the copy with the source", following, l.verifyIfDue, pollInterval},
		{"lift old fences from the source", in(move.Following, move.Diverged), l.withSource(l.liftFences), pollInterval},
		{trailing, in(move.Trailing, move.Returning), l.runTrail, 0},
		{"watch the quota", in(move.Trailing), l.guardQuota, pollInterval},
		{"fence the source", in(move.Detached), l.withSource(l.fenceForGood), longestPause},
		{"abort an unfinished step", unfinished, l.abortUnfinished, 0},
	}
}

func (a *Agent) leadWhenElected(ctx context.Context) {
	for ctx.Err() == nil {
		now := a.cfg.Leadership.Current()
		term, end := context.WithCancel(ctx)
		forget := context.AfterFunc(now.Context, end)
		if now.Leader == a.cfg.Self {
			a.lead(term)
		}
		<-term.Done()
		forget()
		end()
	}
}

func (a *Agent) lead(term context.Context) {
	for a.cfg.Barrier(term) != nil {
		if wake.Sleep(term, firstPause) != nil {
			return
		}
	}
	l := &leader{Agent: a, term: term, stepping: newLock(), problems: map[string]string{}}
	a.leading.Store(l)
	defer a.leading.Store(nil)
	var running sync.WaitGroup
	for _, t := range l.tasks() {
		running.Go(func() {
			for term.Err() == nil {
				l.perform(t)
			}
		})
	}
	running.Wait()
}

// perform waits for a task's states, and repeats it while they last.
func (l *leader) perform(t task) {
	if _, err := l.AwaitState(l.term, t.during); err != nil {
		return
	}
	ctx, cancel := l.While(l.term, t.during)
	defer cancel()
	defer l.note(t.name, nil)
	for pause := firstPause; ctx.Err() == nil; {
		s, began := l.State(), time.Now()
		if !t.during(s) {
			return
		}
		err := l.conclude(ctx, s, t.run(ctx, s))
		if ctx.Err() != nil {
			return
		}
		l.note(t.name, err)
		if err == nil || time.Since(began) > longestPause {
			pause = firstPause
		}
		wait := t.interval
		if err != nil {
			wait, pause = pause, min(2*pause, l.longestPause(t))
		}
		_ = wake.Sleep(ctx, wait) // the loop looks at ctx
	}
}

// longestPause is short while clients or the source's leases wait for the task.
func (l *leader) longestPause(t task) time.Duration {
	if t.interval == 0 && l.State().Phase != move.Seeding {
		return 10 * firstPause
	}
	return longestPause
}

// divergence is a finding that the two sides have different histories.
type divergence string

func (d divergence) Error() string { return string(d) }

// conclude records an error that ends the following or the trail of state s.
func (l *leader) conclude(ctx context.Context, s move.State, err error) error {
	_, diverged := errors.AsType[divergence](err)
	switch {
	case errors.Is(err, move.ErrOvertaken):
		return wake.Sleep(ctx, firstPause)
	case diverged && s.Phase.Replays():
		return l.propose(ctx, s.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Detach{Detach: err.Error()}})
	case (diverged || errors.Is(err, source.ErrOtherCluster)) && (s.Phase.Mirrors() || s.Phase == move.Seeding):
		return l.propose(ctx, s.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Diverge{Diverge: err.Error()}})
	}
	return err
}

// withSource makes a task of a few short requests to the source.
func (l *leader) withSource(run func(context.Context, move.State, *source.Member) error) func(context.Context, move.State) error {
	return func(ctx context.Context, s move.State) error {
		m, err := l.pick(ctx, s)
		if err != nil {
			return err
		}
		ctx, cancel := l.bounded(ctx)
		defer cancel()
		return run(ctx, s, m)
	}
}

// note records a task's failure for the status, or that it works. It logs a
// failure once, however often it is repeated.
func (l *leader) note(name string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		delete(l.problems, name)
		return
	}
	if text := explain(err); l.problems[name] != text {
		l.problems[name] = text
		l.cfg.Logger.Warn("cannot "+name+"; trying again", "error", text)
	}
}

// listProblems gives each cause once.
func (l *leader) listProblems() (list []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	seen := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(l.problems)) {
		if cause := l.problems[name]; !seen[cause] {
			list, seen[cause] = append(list, "cannot "+name+": "+cause), true
		}
	}
	return list
}

// explain gives an error without gRPC's framing.
func explain(err error) string {
	if errors.Is(err, context.DeadlineExceeded) || status.Code(err) == codes.DeadlineExceeded {
		return "a request to the source, or to this cluster's log, got no answer in time"
	}
	if s, is := err.(interface{ GRPCStatus() *status.Status }); is {
		return s.GRPCStatus().Message()
	}
	return err.Error()
}

func unfinished(s move.State) bool {
	return s.Phase == move.CuttingOver || s.Phase == move.Returning || s.PauseMicros > 0
}

// abortUnfinished undoes what a step has left, once no step is running.
func (l *leader) abortUnfinished(ctx context.Context, _ move.State) error {
	if err := l.stepping.acquire(ctx); err != nil {
		return err
	}
	defer l.stepping.release()
	switch s := l.state(); {
	case !unfinished(s):
		return nil
	case s.Phase == move.Trailing:
		return l.slow(ctx, s, 0)
	default:
		return l.propose(ctx, s.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Abort{Abort: true}})
	}
}
