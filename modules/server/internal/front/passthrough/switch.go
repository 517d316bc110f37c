// Package passthrough serves clients while Rung replaces etcd in place. One server gives
// each call either to etcd, which runs as a child, or to the member's own services, so no
// connection drops when the member switches between these two sides.
//
// Both sides must be able to answer during a switch, because nothing is held. What
// becomes of an open call depends on its method:
//
//	a unary call                  finishes where it began, and the switch waits for it
//	Compact, MoveLeader           finishes where it began, and the switch waits a while
//	a backup, a hash, Defragment,
//	RangeStream, rung.Admin       finishes where it began, and the switch does not wait
//	LeaseKeepAlive                goes on on the new side, once the old one has answered
//	Lock, Campaign, Observe       goes on waiting on the new side
//	Watch                         gets a progress notification, and ends with Unavailable
//
// A simple token is valid only on the side that issued it. A call that takes one to the
// other side fails with etcd's error for a bad token, on which clients log in again. For a
// minute it can still renew the leases that it was renewing through this member.
// Neither side can read the other's token, so neither waits before it refuses one.
package passthrough

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/front/api"
	"github.com/rungkv/rung/modules/server/internal/front/concurrency"
)

// ballastBytes spaces out the garbage collector's runs. A member that only passes calls through
// has so small a heap that they would take a quarter of its time.
const ballastBytes = 32 << 20

// Etcd is the way to the child. Both methods fail while it is down.
type Etcd interface {
	// DialAs connects to its gRPC service as the holder of a certificate with a common
	// name, or of none if that is empty. Any TLS is already done.
	DialAs(ctx context.Context, name string) (net.Conn, error)
	// DialHTTP connects to its plain HTTP listener.
	DialHTTP(context.Context) (net.Conn, error)
}

// Config is what a [Switch] needs.
type Config struct {
	Etcd      Etcd
	Transport api.Transport
	// ClientCertAuth makes a verified certificate's common name a user.
	ClientCertAuth bool
	// Admin answers rung.Admin while calls pass through.
	Admin admin.Service
	// Draining ends the calls that would never finish by themselves.
	Draining context.Context
}

// Own is the member's own side.
type Own struct {
	// Calls has every service, with its interceptors.
	Calls *api.Direct
	// HTTP has the client port's routes but the JSON gateway, and Monitoring those of
	// --listen-metrics-urls.
	HTTP, Monitoring http.Handler
	Await            concurrency.Await
	WhilePermitted   concurrency.WhilePermitted
}

// A Switch gives each call to etcd or to the member's own side. Its owner must call Close.
type Switch struct {
	cfg   Config
	etcd  *etcdSide
	proxy *httpProxy
	// local has the services that do not pass through: rung.Admin, and the calls that wait in a line.
	local  api.Direct
	strays strayTokens
	// progressPatience is longer in tests that run on the real clock.
	progressPatience time.Duration

	renewed renewedLeases

	turn atomic.Pointer[turn]
	// mu orders the switches.
	mu sync.Mutex
	// past holds the turns that are over, but may still have calls.
	past []*turn
	// ballast is held, and never touched, while calls pass through.
	ballast []byte
}

// New returns a switch that passes calls through. It connects to etcd at the first call.
func New(cfg Config) *Switch {
	s := &Switch{cfg: cfg, etcd: newEtcdSide(cfg), proxy: newHTTPProxy(cfg.Etcd), progressPatience: progressPatience}
	s.registerLocal(&s.local)
	s.begin(s.etcd, nil)
	return s
}

// ToOwn gives new calls to own. It returns once etcd has no call that a switch waits for.
// If ctx ends first, the switch stands, and another ToOwn waits again.
func (s *Switch) ToOwn(ctx context.Context, own Own) error { return s.switchTo(ctx, own.Calls, &own) }

// ToEtcd is the reverse of [Switch.ToOwn].
func (s *Switch) ToEtcd(ctx context.Context) error { return s.switchTo(ctx, s.etcd, nil) }

func (s *Switch) switchTo(ctx context.Context, to side, own *Own) error {
	s.mu.Lock()
	if old := s.turn.Load(); old.side != to {
		s.begin(to, own)
		old.end()
		s.past = append(s.past, old)
	}
	s.past = slices.DeleteFunc(s.past, (*turn).isEmpty)
	past := slices.Clone(s.past)
	s.mu.Unlock()

	for _, t := range past {
		if t.side == to {
			continue
		}
		select {
		case <-t.empty:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (s *Switch) begin(to side, own *Own) {
	if s.ballast = nil; own == nil {
		s.ballast = make([]byte, ballastBytes)
	}
	s.turn.Store(newTurn(to, own))
}

// enter returns the present turn, which the caller must leave.
func (s *Switch) enter() *turn {
	for {
		t := s.turn.Load()
		t.calls.Add(1)
		if s.turn.Load() == t {
			return t
		}
		t.leave()
	}
}

// RequireUser refuses the client in ctx if etcd has auth on and does not know who it is.
// It needs no quorum.
func (s *Switch) RequireUser(ctx context.Context) error {
	return s.etcd.invoke(ctx, pb.Maintenance_Status_FullMethodName, &pb.StatusRequest{}, &pb.StatusResponse{})
}

// RequireRoot refuses the client in ctx if etcd has auth on and does not give it the root
// role. It needs etcd's quorum.
func (s *Switch) RequireRoot(ctx context.Context) error {
	return s.etcd.invoke(ctx, pb.Auth_UserList_FullMethodName, &pb.AuthUserListRequest{}, &pb.AuthUserListResponse{})
}

// Close ends the connections to etcd. Stop the servers first.
func (s *Switch) Close() {
	s.etcd.connections.close()
	s.proxy.transport.CloseIdleConnections()
}
