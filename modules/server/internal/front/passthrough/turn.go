package passthrough

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// errSwitched is Unavailable so that etcd's clients open their stream again.
var errSwitched = status.Error(codes.Unavailable, "rung: this member has switched between etcd and Rung; open the stream again")

// side answers the calls that a server has received. It is etcd, or the member's own services.
type side interface {
	Serve(ctx context.Context, method string, decode func(request any) error) (response any, err error)
	ServeStream(method string, stream grpc.ServerStream) error
}

// turn is the time from one switch to the next.
type turn struct {
	side side
	// own is nil while calls pass through.
	own *Own
	// over ends at the next switch.
	over    context.Context
	setOver context.CancelFunc
	// calls counts those that the next switch waits for. Once the turn is over and they
	// have all left, empty is closed.
	calls    atomic.Int64
	empty    chan struct{}
	setEmpty func()
}

func newTurn(to side, own *Own) *turn {
	t := &turn{side: to, own: own, empty: make(chan struct{})}
	t.over, t.setOver = context.WithCancel(context.Background())
	t.setEmpty = sync.OnceFunc(func() { close(t.empty) })
	return t
}

func (t *turn) end() {
	if t.setOver(); t.calls.Load() == 0 {
		t.setEmpty()
	}
}

func (t *turn) leave() {
	if t.calls.Add(-1) == 0 && t.over.Err() != nil {
		t.setEmpty()
	}
}

func (t *turn) isEmpty() bool {
	select {
	case <-t.empty:
		return true
	default:
		return false
	}
}

// limit is for a call that has entered, and that may hold up a switch for no longer than
// patience. After that, evict is run and the call counts as having left. The call must use
// the returned function in place of [turn.leave].
func (t *turn) limit(patience time.Duration, evict func()) (leave func()) {
	left := make(chan struct{})
	forget := context.AfterFunc(t.over, func() {
		defer t.leave()
		select {
		case <-left:
		case <-time.After(patience):
			evict()
		}
	})
	return func() {
		if close(left); forget() {
			t.leave()
		}
	}
}

// bound is [turn.limit] for a call that is evicted by ending its context with errSwitched.
func (t *turn) bound(ctx context.Context, patience time.Duration) (_ context.Context, end context.CancelCauseFunc, leave func()) {
	ctx, end = context.WithCancelCause(ctx)
	left := t.limit(patience, func() { end(errSwitched) })
	return ctx, end, func() { end(nil); left() }
}
