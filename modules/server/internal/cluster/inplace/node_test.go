package inplace

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
)

// site is an etcd cluster and its machines. One lock guards all of it.
type site struct {
	t        *testing.T
	mu       sync.Mutex
	members  []member
	closed   bool
	machines []*machine
}

// machine is the directory, the etcd and the clients of one node.
type machine struct {
	pb.UnimplementedMaintenanceServer
	pb.UnimplementedAuthServer
	*site
	id       consensus.ID
	rpc      *bufconn.Listener
	etcdPeer *httptest.Server

	// node is nil while the machine runs plain etcd.
	node                   *Node
	record                 []byte
	barred, copied, onRung bool
	free                   int64
}

func newSite(t *testing.T, size int) *site {
	s := &site{t: t}
	for range size {
		s.add()
	}
	return s
}

func (s *site) locked(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *site) add() *machine {
	m := &machine{site: s, id: consensus.ID(len(s.machines) + 1), rpc: bufconn.Listen(1 << 16), free: 1 << 40}
	server := grpc.NewServer()
	pb.RegisterMaintenanceServer(server, m)
	pb.RegisterAuthServer(server, m)
	go func() { _ = server.Serve(m.rpc) }()
	etcd := http.NewServeMux()
	etcd.HandleFunc("/version", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(versions{"3.6.5", "3.6.0"})
	})
	etcd.HandleFunc("/members", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Etcd-Cluster-ID", "e7cd")
		s.locked(func() { _ = json.NewEncoder(w).Encode(s.members) })
	})
	m.etcdPeer = httptest.NewServer(etcd)
	public := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var node *Node
		if s.locked(func() { node = m.node }); node == nil {
			etcd.ServeHTTP(w, r)
		} else {
			peer.Split(node, peer.Splice(m.DialPeer)).ServeHTTP(w, r)
		}
	}))
	s.t.Cleanup(func() { public.Close(); m.etcdPeer.Close(); server.Stop() })
	s.locked(func() {
		s.machines = append(s.machines, m)
		s.members = append(s.members, member{ID: m.id, Name: "n" + m.id.String(), PeerURLs: []string{public.URL}})
	})
	return m
}

func (m *machine) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Header: &pb.ResponseHeader{MemberId: uint64(m.id)}, DbSize: 1 << 30}, nil
}

func (m *machine) UserList(context.Context, *pb.AuthUserListRequest) (*pb.AuthUserListResponse, error) {
	reply := new(pb.AuthUserListResponse)
	m.locked(func() {
		if m.closed {
			reply.Users = []string{closing.User}
		}
	})
	return reply, nil
}

func (m *machine) DialPeer(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", m.etcdPeer.Listener.Addr().String())
}
func (m *machine) DialAs(ctx context.Context, _ string) (net.Conn, error) {
	return m.rpc.DialContext(ctx)
}
func (m *machine) Version() string              { return "3.6.17" }
func (m *machine) Problem() error               { return nil }
func (m *machine) Bar() error                   { m.barred = true; return nil }
func (m *machine) Barred() (bool, error)        { return m.barred, nil }
func (m *machine) Record() ([]byte, error)      { return m.record, nil }
func (m *machine) SaveRecord(r []byte) error    { m.record = r; return nil }
func (m *machine) HasCopy() bool                { return m.copied }
func (m *machine) DiscardCopy() error           { m.copied = false; return nil }
func (m *machine) Free() int64                  { return m.free }
func (m *machine) ToEtcd(context.Context) error { m.onRung = false; return nil }

func (m *machine) Unbar() error {
	if m.barred = false; m.onRung {
		m.t.Error("plain etcd was let in while Rung served the calls")
	}
	return nil
}

func (m *machine) ToRung(context.Context) error {
	if m.onRung = true; !m.barred {
		m.t.Error("Rung got the calls while plain etcd could start")
	}
	return nil
}

func (m *machine) tryStart() error {
	node, err := Open(Config{
		Dir: m, Etcd: m, Calls: m, Peers: peer.Dialer{}.Client(), Timeout: 10 * time.Second, Logger: slog.New(slog.DiscardHandler),
		SetAside: func() error { m.barred = false; return nil },
	})
	if err != nil {
		return err
	}
	m.locked(func() { m.node = node })
	return node.AwaitEtcd(m.t.Context())
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// turn gives each node that runs Rung one survey.
func (s *site) turn() {
	for _, m := range s.machines {
		switch {
		case m.node == nil:
		case m.token() != "":
			_ = m.node.review(s.t.Context())
		default:
			err := m.node.tryFounding(s.t.Context())
			m.node.set(func() { m.node.problem = err })
			m.copied = m.token() != ""
		}
	}
}

func (m *machine) token() string { return m.node.current().Founding.Token() }

// settle returns the token that every node has after some turns, and keeps in further ones.
func (s *site) settle() string {
	s.t.Helper()
	for range 3 {
		s.turn()
	}
	token := s.machines[0].token()
	s.turn()
	for _, m := range s.machines {
		if m.node != nil && m.token() != token {
			s.t.Fatalf("node %s has the founding %q, and the first had %q", m.id, m.token(), token)
		}
	}
	return token
}

func founded(t *testing.T) (*site, string) {
	s := newSite(t, 3)
	for _, m := range s.machines {
		s.must(m.tryStart())
	}
	token := s.settle()
	if token == "" {
		t.Fatal("nothing was founded")
	}
	return s, token
}

func (m *machine) expectAdvice(says string) {
	m.t.Helper()
	s := new(admin.Status)
	if m.node.Describe(m.t.Context(), s); !strings.Contains(s.NextStep, says) {
		m.t.Fatalf("the next step is %q; want %q", s.NextStep, says)
	}
}

func TestNothingIsFoundedUntilEveryNodeIsReady(t *testing.T) {
	s := newSite(t, 3)
	first, last := s.machines[0], s.machines[2]
	expectWaiting := func(says string) {
		t.Helper()
		if token := s.settle(); token != "" {
			t.Fatalf("founded %s", token)
		}
		first.expectAdvice(says)
	}
	s.must(first.tryStart())
	expectWaiting("in the place of etcd on n2, n3")

	s.members[1].Learner, last.free = true, 3<<30
	s.must(errors.Join(s.machines[1].tryStart(), last.tryStart()))
	expectWaiting("Mend the problem of n3")
	if problem := last.node.report().Problem; !strings.Contains(problem, "3072 MiB free") {
		t.Errorf("the problem is %q", problem)
	}
	s.members[1].Learner = false
	expectWaiting("Mend the problem of n3")
	s.members[1].Learner, last.free = true, 4<<30
	expectWaiting("`etcdctl member promote` or `etcdctl member remove` for n2")

	s.members[1].Learner = false
	if s.settle() == "" {
		t.Fatal("nothing was founded")
	}
}

func TestARestartKeepsTheFounding(t *testing.T) {
	s, token := founded(t)
	s.machines[1].node = nil
	s.settle()
	s.must(s.machines[1].tryStart())
	if now := s.settle(); now != token {
		t.Errorf("the founding went from %s to %s", token, now)
	}
}

func TestNoNodeTakesPartInOneFoundingTwice(t *testing.T) {
	s, token := founded(t)
	seen := []string{token}
	for name, change := range map[string]func(){
		"a copy is deleted":   func() { s.machines[2].copied = false; s.must(s.machines[2].tryStart()) },
		"a record is deleted": func() { s.machines[0].record = nil; s.must(s.machines[0].tryStart()) },
		"a copy fails":        func() { s.machines[1].node.Failed(t.Context(), errors.New("damaged")) },
		"a disk fills":        func() { s.machines[1].free = 1; s.turn(); s.machines[1].free = 1 << 40 },
		"a member is added and removed": func() {
			s.members = append(s.members, member{ID: 9, PeerURLs: []string{"unix://nowhere:1"}})
			_ = s.machines[0].node.review(t.Context()) // the others never see it
			s.members = s.members[:3]
		},
	} {
		change()
		if token = s.settle(); token == "" || slices.Contains(seen, token) {
			t.Fatalf("after %s the founding is %q, and those before were %q", name, token, seen)
		}
		seen = append(seen, token)
	}
}

func TestANewMemberIsAmongTheNextFounders(t *testing.T) {
	s, _ := founded(t)
	added := s.add()
	if err := s.machines[0].node.CheckMembers(t.Context()); err == nil {
		t.Error("the cut-over would go on without the new member")
	}
	if series, found := SeriesAt(t.Context(), peer.Dialer{}.Client(), s.members[0].PeerURLs); !found || series.Series() != "3.6" {
		t.Errorf("it would join as %s, %t", series, found)
	}
	s.must(added.tryStart())
	s.settle()
	if founders := added.node.current().Founding.Founders(); len(founders) != 4 || founders[3].ID != added.id {
		t.Errorf("the founders are %v", founders)
	}
}

func TestACopyThatMayBeAheadIsKept(t *testing.T) {
	s, token := founded(t)
	for _, m := range s.machines {
		s.must(m.node.StopPassing(t.Context()))
	}
	s.closed = true
	first, lost := s.machines[0], s.machines[2]
	lost.copied = false
	if err := lost.tryStart(); err == nil || !strings.Contains(err.Error(), "had cut over") {
		t.Errorf("a node without its copy starts: %v", err)
	}
	lost.barred = false
	if err := lost.tryStart(); err == nil || !strings.Contains(err.Error(), "closed this etcd") {
		t.Errorf("a node without its copy passes calls to a closed etcd: %v", err)
	}
	first.free, s.members = 1, s.members[:2]
	s.must(first.node.Pass(t.Context(), false))
	first.node.Failed(t.Context(), errors.New("damaged"))
	if err := first.node.review(t.Context()); err != nil || first.token() != token {
		t.Fatalf("the copy was given up: %v", err)
	}
	if problem := first.node.report().Problem; !strings.Contains(problem, "members have changed") {
		t.Errorf("the problem is %q", problem)
	}
	s.must(first.node.Pass(t.Context(), true))
	if _, givenUp := errors.AsType[Outdated](first.node.review(t.Context())); !givenUp {
		t.Error("a copy that etcd has all of was kept")
	}
}

func TestANodeLeftAloneInAClosingReturnsToEtcd(t *testing.T) {
	s, _ := founded(t)
	alone, other := s.machines[0], s.machines[1]
	s.must(alone.node.StopPassing(t.Context()))
	other.node.Failed(t.Context(), errors.New("damaged"))
	if err := other.node.StopPassing(t.Context()); err == nil {
		t.Error("a node without a copy has stopped passing")
	}
	s.closed = true
	if s.turn(); !alone.barred {
		t.Fatal("the node has returned to a closed etcd")
	}
	s.closed = false
	if s.turn(); alone.barred || alone.onRung {
		t.Error("the node still keeps its clients from etcd")
	}
}

func TestANodeThatLostItsRecordGoesOnWhileRungDecides(t *testing.T) {
	s, token := founded(t)
	for _, m := range s.machines {
		s.must(m.node.StopPassing(t.Context()))
	}
	m := s.machines[0]
	s.closed, m.record = true, nil
	s.must(errors.Join(m.tryStart(), m.node.CheckMembers(t.Context())))
	if s.turn(); !m.copied || !m.barred || s.machines[1].token() != token {
		t.Fatal("a copy that decides was given up")
	}
	s.closed = false
	for _, m := range s.machines {
		s.must(m.node.Pass(t.Context(), true))
	}
	if now := s.settle(); now == "" || now == token {
		t.Errorf("the founding went from %q to %q", token, now)
	}
}

func TestABarThatWasDeletedIsPutBackUnlessEtcdIsOpen(t *testing.T) {
	s, _ := founded(t)
	m := s.machines[0]
	for _, s.closed = range []bool{true, false} {
		m.barred = false
		if s.must(m.tryStart()); m.barred != s.closed || m.node.Passes() == s.closed {
			t.Errorf("with etcd closed: %t, the bar is %t", s.closed, m.barred)
		}
	}
}
