package sourcetest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/test/bufconn"
)

const bufferBytes = 256 << 10

// Member is one of a source's members. Its plain fields are set before a client connects.
type Member struct {
	Version string
	// Rung makes it answer Rung's own service.
	Rung bool
	// Hangs makes it leave new calls unanswered, and Leaderless makes it report no leader.
	Hangs, Leaderless atomic.Bool
	// Watches and KeepAlives are the open streams that its metrics show.
	Watches, KeepAlives atomic.Int64

	source *Source
	id     uint64
	host   string

	mu sync.Mutex
	// calls and pages are nil while it is stopped.
	calls, pages *bufconn.Listener
	stop         func()
}

// URL returns its client URL, which only [Source.Connect] can reach.
func (m *Member) URL() string { return "http://" + m.host }

// Start does nothing to a member that runs.
func (m *Member) Start() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.calls != nil {
		return
	}
	calls, pages := bufconn.Listen(bufferBytes), bufconn.Listen(bufferBytes)
	server := grpc.NewServer(grpc.UnknownServiceHandler(m.handle), grpc.WaitForHandlers(true), grpc.MaxRecvMsgSize(MaxRequestBytes+512<<10),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}))
	web := &http.Server{Handler: http.HandlerFunc(m.page)}
	// Both end with an error when they are stopped.
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(calls) })
	serving.Go(func() { _ = web.Serve(pages) })
	m.calls, m.pages, m.stop = calls, pages, func() { server.Stop(); _ = web.Close(); serving.Wait() }
}

// Stop breaks its connections, and refuses new ones.
func (m *Member) Stop() {
	m.mu.Lock()
	stop := m.stop
	m.calls, m.pages, m.stop = nil, nil, nil
	m.mu.Unlock()
	if stop != nil {
		stop()
	}
}

// dial tells the two kinds of client apart by their first bytes, as etcd does.
func (m *Member) dial(context.Context) (net.Conn, error) {
	m.mu.Lock()
	calls, pages := m.calls, m.pages
	m.mu.Unlock()
	if calls == nil {
		return nil, fmt.Errorf("%s: connection refused", m.host)
	}
	client, near := net.Pipe()
	go func() {
		defer func() { _ = near.Close() }()
		requests, to := bufio.NewReader(near), pages
		if first, _ := requests.Peek(3); string(first) == "PRI" {
			to = calls
		}
		far, err := to.Dial()
		if err != nil {
			return
		}
		// Either end finds out about a failure when its connection is closed.
		go func() { _, _ = io.Copy(far, requests); _ = far.Close() }()
		_, _ = io.Copy(near, far)
	}()
	return client, nil
}

func (m *Member) page(w http.ResponseWriter, r *http.Request) {
	const metrics = `# TYPE grpc_server_started_total counter
grpc_server_started_total{grpc_method="Watch"} %d
grpc_server_started_total{grpc_method="LeaseKeepAlive"} %d
# TYPE grpc_server_handled_total counter
grpc_server_handled_total{grpc_method="Watch"} 5
# TYPE etcd_server_proposals_applied_total gauge
etcd_server_proposals_applied_total %d
`
	text := fmt.Sprintf(metrics, 5+m.Watches.Load(), m.KeepAlives.Load(), m.source.index())
	if r.URL.Path == "/version" {
		oldest := m.Version
		for _, other := range m.source.Members {
			oldest = min(oldest, other.Version)
		}
		text = fmt.Sprintf(`{"etcdcluster": "%.3s.0"}`, oldest)
	}
	_, _ = io.WriteString(w, text) // the client reports it
}
