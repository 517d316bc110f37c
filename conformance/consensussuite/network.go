package consensussuite

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

const (
	linkCapacity = 4096
	// On a lossy network one message in lossOdds is lost, and as many are
	// delayed by up to maxDelay.
	lossOdds = 20
	maxDelay = 3 * time.Millisecond
)

// network joins the members of a cluster.
type network struct {
	checker *checker
	lossy   atomic.Bool
	// sent counts messages, requests and replies.
	sent atomic.Int64

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	links   map[[2]consensus.ID]*link
	servers map[consensus.ID]*server
}

// link carries traffic in one direction.
type link struct {
	// cut refuses new traffic; held delays what is on its way.
	cut      atomic.Bool
	held     gate
	messages chan []byte
}

// server is a handler in service.
type server struct {
	consensus.Handler
	ctx    context.Context
	active sync.WaitGroup
}

func newNetwork(r *checker) *network {
	n := &network{checker: r, links: map[[2]consensus.ID]*link{}, servers: map[consensus.ID]*server{}}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

func (n *network) close() {
	n.cancel()
	n.workers.Wait()
}

func (n *network) link(from, to consensus.ID) *link {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.links[[2]consensus.ID{from, to}]
	if l == nil {
		l = &link{messages: make(chan []byte, linkCapacity)}
		n.links[[2]consensus.ID{from, to}] = l
		n.workers.Go(func() { n.deliver(l, from, to) })
	}
	return l
}

// heal mends every link.
func (n *network) heal() {
	n.lossy.Store(false)
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, l := range n.links {
		l.cut.Store(false)
		l.held.open()
	}
}

func (n *network) deliver(l *link, from, to consensus.ID) {
	for {
		select {
		case message := <-l.messages:
			if !n.travel(n.ctx, l) {
				continue
			}
			if s := n.enter(to); s != nil {
				if s.Message != nil {
					s.Message(from, message)
				}
				s.active.Done()
			}
		case <-n.ctx.Done():
			return
		}
	}
}

// admit reports whether a link takes some data.
func (n *network) admit(l *link, data []byte) bool {
	n.sent.Add(1)
	if len(data) > consensus.MaxMessageSize {
		_ = n.checker.violate("a message of %d bytes is too large", len(data))
	}
	return !l.cut.Load()
}

// travel reports whether what a link has taken arrives.
func (n *network) travel(ctx context.Context, l *link) bool {
	if n.lossy.Load() {
		switch rand.N(lossOdds) {
		case 0:
			return false
		case 1:
			time.Sleep(rand.N(maxDelay))
		}
	}
	return l.held.pass(ctx.Done())
}

// enter returns a member's server, if it has one, and adds to its active calls.
func (n *network) enter(id consensus.ID) *server {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := n.servers[id]
	if s != nil {
		s.active.Add(1)
	}
	return s
}

func (n *network) serving(id consensus.ID) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.servers[id] != nil
}

// endpoint is one member's [consensus.Transport].
type endpoint struct {
	*network
	id consensus.ID
}

func (e endpoint) Serve(h consensus.Handler) (stop func()) {
	ctx, cancel := context.WithCancel(e.ctx)
	s := &server{Handler: h, ctx: ctx}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.servers[e.id] = s
	return func() {
		e.mu.Lock()
		delete(e.servers, e.id)
		e.mu.Unlock()
		cancel()
		s.active.Wait()
	}
}

func (e endpoint) Send(to consensus.ID, message []byte) bool {
	l := e.link(e.id, to)
	if !e.admit(l, message) || !e.serving(to) {
		return false
	}
	select {
	case l.messages <- message:
		return true
	default:
		return false
	}
}

func (e endpoint) Call(ctx context.Context, to consensus.ID, request []byte) ([]byte, error) {
	out, back := e.link(e.id, to), e.link(to, e.id)
	if !e.admit(out, request) || !e.travel(ctx, out) {
		return nil, consensus.ErrUnreachable
	}
	s := e.enter(to)
	if s == nil {
		return nil, consensus.ErrUnreachable
	}
	var reply []byte
	err := consensus.ErrUnreachable
	answered := make(chan struct{})
	go func() {
		defer s.active.Done()
		defer close(answered)
		if s.Call == nil {
			return
		}
		if reply, err = s.Call(s.ctx, e.id, request); err != nil {
			err = errors.New(err.Error())
		}
	}()
	select {
	case <-answered:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if !e.admit(back, reply) || !e.travel(ctx, back) {
		return nil, consensus.ErrUnreachable
	}
	return reply, err
}

func (e endpoint) Stream(ctx context.Context, to consensus.ID) (io.ReadWriteCloser, error) {
	if l := e.link(e.id, to); !e.admit(l, nil) || !e.travel(ctx, l) {
		return nil, consensus.ErrUnreachable
	}
	s := e.enter(to)
	if s == nil {
		return nil, consensus.ErrUnreachable
	}
	near, far := net.Pipe()
	go func() {
		defer s.active.Done()
		hangUp := func() { _ = far.Close() } // A pipe always closes.
		defer hangUp()
		defer context.AfterFunc(s.ctx, hangUp)()
		if s.Stream != nil {
			s.Stream(e.id, far)
		}
	}()
	return near, nil
}
