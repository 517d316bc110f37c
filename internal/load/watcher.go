package load

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// watcher follows all the load's keys on a stream of its own.
type watcher struct {
	load *Load
	id   int
	// watches is guarded by the load's mutex. The last is the current one, and
	// its Through is the newest revision that the server has reported.
	watches []Watch
}

func (w *watcher) current() *Watch { return &w.watches[len(w.watches)-1] }

func (w *watcher) run(ctx context.Context) {
	stream := clientv3.NewWatcher(w.load.client)
	defer func() { _ = stream.Close() }()
	first := w.current().From
	random := rand.New(rand.NewPCG(w.load.config.Seed, rewindStream))
	for from := first; from != 0; {
		turn, cancel := w.turn(ctx)
		if from = w.follow(turn, stream, from); from == 0 && turn.Err() != nil && ctx.Err() == nil {
			from = w.rewind(first, random.Int64N(maxRewind))
		}
		cancel()
	}
}

// maxRewind is in revisions.
const maxRewind = 200

// turn returns the context of one watch.
func (w *watcher) turn(ctx context.Context) (context.Context, context.CancelFunc) {
	if every := w.load.config.Rewind; every > 0 && w.id == 0 && !w.load.stopped() {
		return context.WithTimeout(ctx, every)
	}
	return context.WithCancel(ctx)
}

// rewind begins a new record some revisions back, and returns its first revision.
func (w *watcher) rewind(first, back int64) (from int64) {
	w.load.update(func() {
		from = max(first, w.current().Through-back)
		w.watches = append(w.watches, Watch{Watcher: w.id, From: from, Through: from - 1})
	})
	return from
}

// loginErrors are those of a login during a fault, which no watch itself gets.
var loginErrors = []error{rpctypes.ErrLeaderChanged, rpctypes.ErrTimeout, rpctypes.ErrTimeoutDueToLeaderFail, rpctypes.ErrTimeoutDueToConnectionLost}

func (l *Load) loginFailed(err error) bool {
	// A refusal of the token comes as the text of a cancellation.
	return slices.ContainsFunc(loginErrors, func(login error) bool { return errors.Is(err, login) }) ||
		err != nil && l.plainEtcd.Load() && strings.HasSuffix(err.Error(), rpctypes.ErrInvalidAuthToken.Error())
}

// follow records one watch. It returns the revision at which to go on after a
// compaction or a failed login, or 0.
func (w *watcher) follow(ctx context.Context, stream clientv3.Watcher, from int64) int64 {
	l := w.load
	reason := "the watch channel was closed"
	for reply := range stream.Watch(ctx, l.config.Prefix, clientv3.WithPrefix(), clientv3.WithRev(from)) {
		if next := reply.CompactRevision; next != 0 {
			l.update(func() { w.watches = append(w.watches, Watch{Watcher: w.id, From: next, Through: next - 1}) })
			return next
		}
		if l.loginFailed(reply.Err()) {
			// etcd's client passes the error on from the login with which it
			// reconnects, and gives up. The same record goes on, so no event may be missed.
			l.update(func() { from = max(from, w.current().Through+1) })
			return from
		}
		if err := reply.Err(); err != nil {
			reason = err.Error()
			break
		}
		l.update(func() {
			watch := w.current()
			for _, event := range reply.Events {
				watch.Events = append(watch.Events, l.recordOf(event.Kv))
				watch.Through = max(watch.Through, event.Kv.ModRevision)
			}
		})
	}
	if ctx.Err() == nil {
		l.update(func() { w.current().Error = reason })
	}
	return 0
}

func (l *Load) watchersReached(revision int64) bool {
	return !slices.ContainsFunc(l.watchers, func(w *watcher) bool {
		return w.current().Through < revision && w.current().Error == ""
	})
}

// watchesOwed returns every watcher's watches, of which the last is owed everything through end.
func (l *Load) watchesOwed(end int64) (watches []Watch) {
	for _, w := range l.watchers {
		watches = append(watches, w.watches...)
		last := &watches[len(watches)-1]
		last.Through = max(last.Through, end)
	}
	return watches
}
