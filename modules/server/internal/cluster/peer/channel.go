package peer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/rungkv/rung/modules/core/consensus"
)

// Channel numbers a subsystem's share of the network.
type Channel uint8

// The numbers are part of the wire format.
const (
	Raft Channel = iota + 1
	Proposals
	Reads
	Leases
	Reports
	Hashes
	Moves
	Histories
)

var errNoHandler = errors.New("the member is not serving this channel")

// Transport returns a subsystem's view of the network.
func (n *Network) Transport(c Channel) consensus.Transport { return transport{n, c} }

type transport struct {
	network *Network
	channel Channel
}

func (t transport) session(to consensus.ID) *session {
	if l := t.network.link(to); l != nil {
		return l.session.Load()
	}
	return nil
}

func (t transport) Send(to consensus.ID, message []byte) bool {
	if s := t.session(to); s != nil && s.out.put(frame{kind: kindMessage, channel: t.channel, payload: message}) {
		return true
	}
	t.network.cfg.OnDropped(to)
	return false
}

func (t transport) Call(ctx context.Context, to consensus.ID, request []byte) ([]byte, error) {
	s := t.session(to)
	if s == nil {
		return nil, consensus.ErrUnreachable
	}
	return s.call(ctx, t.channel, request)
}

func (t transport) Stream(ctx context.Context, to consensus.ID) (io.ReadWriteCloser, error) {
	l := t.network.link(to)
	if l == nil {
		return nil, consensus.ErrUnreachable
	}
	conn, err := t.network.dial(ctx, to, *l.urls.Load(), t.channel)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", consensus.ErrUnreachable, err)
	}
	return conn, nil
}

func (t transport) Serve(h consensus.Handler) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	s := &service{Handler: h, ctx: ctx}
	slot := &t.network.services[t.channel]
	slot.Store(s)
	return func() {
		slot.CompareAndSwap(s, nil)
		cancel()
		s.mu.Lock()
		s.stopped = true
		s.mu.Unlock()
		s.busy.Wait()
	}
}

// service is a registered handler, and the count of those who are inside it.
type service struct {
	consensus.Handler
	ctx  context.Context
	busy sync.WaitGroup

	mu      sync.Mutex
	stopped bool
}

// enter returns the channel's service, which the caller must leave, or nil.
func (n *Network) enter(c Channel) *service {
	s := n.services[c].Load()
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return nil
	}
	s.busy.Add(1)
	return s
}

func (s *service) leave() { s.busy.Done() }
