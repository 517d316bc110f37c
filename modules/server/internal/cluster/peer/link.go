package peer

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

// Retries are spread at random over these intervals. A member that comes back
// ends the wait at once, by connecting to us.
const (
	retryUnreachable = 200 * time.Millisecond
	retryRefused     = 2 * time.Second
)

// link keeps the outgoing connection to one member.
type link struct {
	network *Network
	to      consensus.ID
	urls    atomic.Pointer[[]string]
	stop    context.CancelFunc
	nudged  wake.Signal
	// callingBack has a token for each connection that the member has asked for.
	callingBack chan struct{}

	// session is nil while the member is down. It is set before a dial that is
	// expected to succeed, so that traffic waits for that dial.
	session atomic.Pointer[session]
	// connectedAt is nil unless a dial has succeeded and its connection lasts.
	connectedAt atomic.Pointer[time.Time]
	// dropped says that the member has answered with [ErrRemoved].
	dropped atomic.Bool
}

// session is the traffic of one connection.
type session struct {
	out *outbox
	// over is closed when the connection has ended.
	over chan struct{}

	mu       sync.Mutex
	lastCall callID
	calls    map[callID]chan<- frame
}

// expect opens a session unless there is one.
func (l *link) expect() *session {
	fresh := &session{out: newOutbox(), over: make(chan struct{}), calls: map[callID]chan<- frame{}}
	for {
		if s := l.session.Load(); s != nil {
			return s
		}
		l.session.CompareAndSwap(nil, fresh)
	}
}

// nudge says that the member has just been heard from.
func (l *link) nudge() {
	l.expect()
	l.nudged.Raise()
}

func (l *link) endSession() {
	if s := l.session.Swap(nil); s != nil {
		close(s.over)
	}
}

func (l *link) run(ctx context.Context) {
	defer l.endSession()
	log := l.network.cfg.Logger.With("member", l.to.String())
	reported := ""
	for {
		conn, err := l.network.dial(ctx, l.to, *l.urls.Load(), 0)
		wait := retryUnreachable
		if err == nil {
			// Bitnami's image waits for these words of etcd's, and for those of a mismatch below.
			log.Info("established TCP streaming connection with remote peer")
			reported = ""
			l.connectedAt.Store(new(time.Now()))
			err = l.serve(ctx, conn)
			l.connectedAt.Store(nil)
			l.network.metrics.disconnected.WithLabelValues(l.to.String()).Inc()
			wait /= 10
		}
		l.endSession()
		if ctx.Err() != nil {
			return
		}

		message := "no connection to peer"
		if _, refused := errors.AsType[refusalError](err); refused {
			message, wait = "peer refused this member", retryRefused
		}
		if errors.Is(err, ErrRemoved) {
			l.dropped.Store(true)
			l.network.cfg.OnRemoved()
		}
		if err.Error() != reported {
			reported = err.Error()
			if strings.Contains(reported, clusterMismatch) {
				log.Warn(message, "error", clusterMismatch, "detail", err)
			} else {
				log.Warn(message, "error", err)
			}
		}
		select {
		case <-time.After(wait/2 + rand.N(wait)):
		case <-l.nudged:
		case <-ctx.Done():
			return
		}
	}
}

func (l *link) serve(ctx context.Context, conn *wire) error {
	s := l.expect()
	ctx, cancel := context.WithCancel(ctx)
	var pinger sync.WaitGroup
	defer pinger.Wait()
	defer cancel()
	opened := time.Now()
	pinger.Go(func() {
		for tick := time.Tick(pingInterval); ; {
			s.out.put(frame{kind: kindPing, payload: binary.BigEndian.AppendUint64(nil, uint64(time.Since(opened)))})
			select {
			case <-tick:
			case <-ctx.Done():
				return
			}
		}
	})

	return exchange(ctx, conn, s.out, func(f frame) {
		switch {
		case f.kind == kindPong && len(f.payload) == 8:
			l.network.cfg.OnRoundTrip(l.to, time.Since(opened)-time.Duration(binary.BigEndian.Uint64(f.payload)))
		case f.kind == kindCall:
			l.callBack(f)
		case f.kind == kindReply, f.kind == kindFailure:
			if reply := s.take(f.call); reply != nil {
				reply <- f
			}
		}
	})
}

func (s *session) take(id callID) chan<- frame {
	s.mu.Lock()
	defer s.mu.Unlock()
	reply := s.calls[id]
	delete(s.calls, id)
	return reply
}

func (s *session) call(ctx context.Context, channel Channel, request []byte) ([]byte, error) {
	reply := make(chan frame, 1)
	s.mu.Lock()
	s.lastCall++
	id := s.lastCall
	s.calls[id] = reply
	s.mu.Unlock()

	if !s.out.put(frame{kind: kindCall, channel: channel, call: id, payload: request}) {
		s.take(id)
		return nil, consensus.ErrUnreachable
	}
	select {
	case f := <-reply:
		if f.kind == kindFailure {
			return nil, errors.New(string(f.payload))
		}
		return f.payload, nil
	case <-s.over:
		return nil, consensus.ErrUnreachable
	case <-ctx.Done():
		s.take(id)
		s.out.put(frame{kind: kindCancel, call: id})
		return nil, ctx.Err()
	}
}
