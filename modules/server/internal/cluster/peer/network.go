package peer

import (
	"context"
	"log/slog"
	"math"
	"net"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/history"
)

// Config is what a Network needs. Every field is required.
type Config struct {
	Self Hello
	// History decides on the members whose Hello agrees with Self.
	History *history.Checker

	// Dial opens a connection to a peer URL, with TLS if the URL asks for it.
	Dial func(ctx context.Context, to *url.URL) (net.Conn, error)

	// Removed reports whether a member has left for good.
	Removed func(consensus.ID) bool
	// OnRemoved is called when another member says so of this one.
	OnRemoved func()

	OnRoundTrip func(to consensus.ID, took time.Duration)
	OnDropped   func(to consensus.ID)
	// Traffic is asked once for each connection to or from a member.
	Traffic func(with consensus.ID) (sent, received Counter)

	Logger *slog.Logger
}

// Counter adds up bytes. It must be safe for concurrent use.
type Counter interface {
	Add(bytes float64)
}

// Network is one member's connections to the others.
type Network struct {
	cfg      Config
	metrics  networkMetrics
	services [math.MaxUint8 + 1]atomic.Pointer[service]

	// heard, if not nil, is closed by the next frame on any inbound link.
	heard atomic.Pointer[chan struct{}]

	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup

	mu      sync.RWMutex
	links   map[consensus.ID]*link
	inbound map[*inbound]struct{}

	callBacks    map[callID]awaited
	lastCallBack callID
}

// inbound is an accepted connection.
type inbound struct {
	from consensus.ID
	stop context.CancelFunc
	// out is nil for a stream.
	out *outbox
}

// New returns a network that knows no members yet.
func New(cfg Config) *Network {
	ctx, stop := context.WithCancel(context.Background())
	return &Network{
		cfg: cfg, metrics: newNetworkMetrics(cfg.Self.Member), ctx: ctx, stop: stop,
		links: map[consensus.ID]*link{}, inbound: map[*inbound]struct{}{}, callBacks: map[callID]awaited{},
	}
}

// SetMembers connects to the given members, and drops those that are removed.
// It does not block.
func (n *Network) SetMembers(urls map[consensus.ID][]string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for id, at := range urls {
		n.connect(id, at)
	}
	for id, l := range n.links {
		if n.cfg.Removed(id) {
			l.stop()
			delete(n.links, id)
		}
	}
	for in := range n.inbound {
		if n.cfg.Removed(in.from) {
			in.stop()
		}
	}
}

// Close ends every connection and waits for the handlers to return.
func (n *Network) Close() {
	n.mu.Lock()
	n.stop()
	clear(n.links)
	n.mu.Unlock()
	n.tasks.Wait()
}

// Heard returns a channel that is closed when another member next sends anything on a
// link of its own. Answers to this member's calls come the other way, and do not count.
func (n *Network) Heard() <-chan struct{} {
	for {
		if next := n.heard.Load(); next != nil {
			return *next
		}
		n.heard.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

func (n *Network) noteHeard() {
	if next := n.heard.Load(); next != nil && n.heard.CompareAndSwap(next, nil) {
		close(*next)
	}
}

// ConnectedFor returns the age of the connection to a member, or zero if there is none.
func (n *Network) ConnectedFor(to consensus.ID) time.Duration {
	if l := n.link(to); l != nil {
		if at := l.connectedAt.Load(); at != nil {
			return time.Since(*at)
		}
	}
	return 0
}

// DroppedBy reports whether a member has answered that this one is removed.
func (n *Network) DroppedBy(id consensus.ID) bool {
	l := n.link(id)
	return l != nil && l.dropped.Load()
}

func (n *Network) link(to consensus.ID) *link {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.links[to]
}

// connect makes sure of a link to the given URLs. The caller holds mu.
func (n *Network) connect(to consensus.ID, urls []string) {
	if to == n.cfg.Self.Member || n.ctx.Err() != nil {
		return
	}
	if l := n.links[to]; l != nil {
		if old := l.urls.Swap(&urls); !slices.Equal(*old, urls) {
			l.nudged.Raise()
		}
		return
	}
	ctx, stop := context.WithCancel(n.ctx)
	l := &link{network: n, to: to, stop: stop, nudged: wake.NewSignal(), callingBack: make(chan struct{}, maxCallBacks)}
	l.urls.Store(&urls)
	l.expect()
	n.links[to] = l
	n.tasks.Go(func() { l.run(ctx) })
}

// track records an accepted connection until done is called, and connects
// back. A member that lags may be called by a leader of which it has not yet
// heard, or that has moved, so the caller's own word for its URLs is used too.
func (n *Network) track(other Hello, out *outbox) (ctx context.Context, done func(), ok bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return nil, nil, false
	}
	var urls []string
	if l := n.links[other.Member]; l != nil {
		urls = slices.Clone(*l.urls.Load())
	}
	for _, u := range other.URLs {
		if !slices.Contains(urls, u) {
			urls = append(urls, u)
		}
	}
	n.connect(other.Member, urls)
	n.links[other.Member].nudge()

	ctx, stop := context.WithCancel(n.ctx)
	in := &inbound{from: other.Member, stop: stop, out: out}
	n.inbound[in] = struct{}{}
	n.tasks.Add(1)
	return ctx, func() {
		stop()
		n.mu.Lock()
		delete(n.inbound, in)
		n.mu.Unlock()
		n.tasks.Done()
	}, true
}
