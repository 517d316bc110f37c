// Package tasks runs the background work that only the leader does. A task belongs to
// some of a replicated state's values, is repeated while they last, and has its
// failure kept for the status.
//
// A leader that has been replaced may not know yet, so a task's effects must be safe
// to arrive late.
package tasks

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/proposer"
)

const (
	firstPause = 20 * time.Millisecond
	// A failure that is over within passingFor is no problem for the operator.
	passingFor = 250 * time.Millisecond
	// A task that fails within relapseWithin of getting going has had no break from its failure.
	relapseWithin = time.Second
)

// WhileLeading calls lead in each term in which self leads, once barrier has brought
// the local state up to date. It returns when ctx ends. So must lead when its term does.
func WhileLeading(ctx context.Context, self consensus.ID, leadership *proposer.Leadership, barrier func(context.Context) error, lead func(term context.Context)) {
	UnderLeader(ctx, func(leader consensus.ID) bool { return leader == self }, leadership, barrier, lead)
}

// UnderLeader is [WhileLeading] for each term whose leader is wanted, which is zero while there is none.
func UnderLeader(
	ctx context.Context, wanted func(leader consensus.ID) bool, leadership *proposer.Leadership, barrier func(context.Context) error, work func(term context.Context),
) {
	for ctx.Err() == nil {
		now := leadership.Current()
		term, end := context.WithCancel(ctx)
		forget := context.AfterFunc(now.Context, end)
		for wanted(now.Leader) && term.Err() == nil {
			if barrier(term) == nil {
				work(term)
				break
			}
			_ = wake.Sleep(term, firstPause) // the loop looks at term
		}
		<-term.Done()
		forget()
		end()
	}
}

// Name says what a task does, in words that can follow "cannot".
type Name string

// Task is background work that belongs to some states.
type Task[State any] struct {
	Name   Name
	During func(State) bool
	// Run is repeated. Its context ends once During no longer holds.
	Run func(context.Context, State) error
	// Interval is the pause after a run that succeeds. After failures the pause
	// doubles, up to LongestPause.
	Interval, LongestPause time.Duration
	// Wake, if not nil, cuts a pause short.
	Wake <-chan struct{}
}

// Runner runs the tasks of one term.
type Runner[State any] struct {
	Watch wake.Watch[State]
	// Explain words an error for the operator.
	Explain func(error) string
	Logger  *slog.Logger

	mu       sync.Mutex
	problems map[Name]problem
}

type problem struct {
	cause string
	// ended is zero while the problem lasts.
	since, ended time.Time
}

func (p problem) lasts() bool { return p.cause != "" && p.ended.IsZero() }

// Run returns when ctx has ended and every task has returned.
func (r *Runner[State]) Run(ctx context.Context, tasks []Task[State]) {
	var running sync.WaitGroup
	for _, t := range tasks {
		running.Go(func() {
			for {
				if _, err := r.Watch.Await(ctx, t.During); err != nil {
					return
				}
				r.repeat(ctx, t)
			}
		})
	}
	running.Wait()
}

func (r *Runner[State]) repeat(ctx context.Context, t Task[State]) {
	ctx, cancel := r.Watch.While(ctx, t.During)
	defer cancel()
	defer r.Works(t.Name)
	pauses := wake.Backoff(firstPause, t.LongestPause)
	for ctx.Err() == nil {
		s, _ := r.Watch()
		if !t.During(s) {
			return
		}
		began := time.Now()
		err := t.Run(ctx, s)
		if ctx.Err() != nil {
			return
		}
		if err == nil || time.Since(began) > t.LongestPause {
			pauses.Reset()
		}
		wait := t.Interval
		if err == nil {
			r.Works(t.Name)
		} else {
			r.failed(t.Name, err)
			wait = pauses.NextBackOff()
		}
		select {
		case <-time.After(wait):
		case <-t.Wake:
		case <-ctx.Done():
		}
	}
}

// Works clears a task's failure. A task that runs for long calls it once it has got going.
func (r *Runner[State]) Works(name Name) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.problems[name]; p.lasts() {
		r.problems[name] = problem{p.cause, p.since, time.Now()}
	}
}

// failed logs a failure once, however often it is repeated.
func (r *Runner[State]) failed(name Name, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.problems == nil {
		r.problems = map[Name]problem{}
	}
	text, before := r.Explain(err), r.problems[name]
	if !before.lasts() && (before.cause != text || time.Since(before.ended) > relapseWithin) {
		before = problem{}
	}
	r.problems[name] = problem{cause: text, since: cmp.Or(before.since, time.Now())}
	if before.cause != text {
		r.Logger.Warn("cannot "+string(name)+"; trying again", "error", text)
	}
}

// Failing reports whether a task's last run has failed.
func (r *Runner[State]) Failing(name Name) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.problems[name].lasts()
}

// Problems describes the failing tasks, and gives each cause once.
func (r *Runner[State]) Problems() (list []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	seen := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(r.problems)) {
		if p := r.problems[name]; p.lasts() && !seen[p.cause] && time.Since(p.since) >= passingFor {
			list, seen[p.cause] = append(list, "cannot "+string(name)+": "+p.cause), true
		}
	}
	return list
}
