package authservice

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/crypto/bcrypt"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

const tokenTTL = time.Minute

// cluster is a log whose members lag as far as they may: each applies entries
// only when it proposes or passes a barrier.
type cluster struct {
	t    *testing.T
	spec string

	mu  sync.Mutex
	log []*recordpb.Command
}

type member struct {
	*Service
	cluster *cluster
	backend *backendtest.Backend
	state   *published.State
	store   *auth.Store
	stop    func()

	applied    int
	barriers   int
	barrierErr error
}

func newCluster(t *testing.T, spec string) *cluster { return &cluster{t: t, spec: spec} }

func (c *cluster) length() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.log)
}

func (c *cluster) join() *member {
	m := &member{cluster: c, backend: backendtest.New(), stop: func() {}}
	m.restart()
	c.t.Cleanup(func() { m.stop() })
	return m
}

// restart loses everything but the member's rows.
func (m *member) restart() {
	t := m.cluster.t
	m.stop()
	m.state = published.New()
	m.store = auth.NewStore(m.state)
	m.write(func(b backend.Batch) { must(t, m.store.Writer().Load(b)) })
	tokens, err := ParseTokens(m.cluster.spec, tokenTTL)
	must(t, err)
	guard := NewGuard(GuardConfig{Store: m.store, Proposer: m, Barrier: m, Tokens: tokens, ClientCertAuth: true, Logger: slog.New(slog.DiscardHandler)})
	m.Service = New(Config{
		Guard: guard, Proposer: guard.cfg.Proposer, BcryptCost: bcrypt.MinCost,
		Enabled: func(version.Feature) bool { return true },
		Header:  func() *pb.ResponseHeader { return new(pb.ResponseHeader) },
	})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { guard.Run(ctx) })
	m.stop = func() { cancel(); running.Wait() }
}

func (m *member) write(change func(backend.Batch)) {
	b, err := m.backend.Batch()
	must(m.cluster.t, err)
	change(b)
	must(m.cluster.t, b.Commit())
	m.state.Publish()
}

// catchUp returns the result of the last entry.
func (m *member) catchUp() (err error) {
	for _, cmd := range m.cluster.log[m.applied:] {
		m.write(func(b backend.Batch) { err = m.store.Writer().Apply(b, cmd.GetAuth(), cmd.Caller) })
		m.applied++
	}
	return err
}

func (m *member) Propose(_ context.Context, cmd *recordpb.Command) (proto.Message, error) {
	m.cluster.mu.Lock()
	defer m.cluster.mu.Unlock()
	m.cluster.log = append(m.cluster.log, cmd)
	return nil, m.catchUp()
}

func (m *member) Wait(context.Context) error {
	m.cluster.mu.Lock()
	defer m.cluster.mu.Unlock()
	m.barriers++
	if m.barrierErr == nil {
		_ = m.catchUp()
	}
	return m.barrierErr
}

// populate enables auth with root and alice, whose passwords are "pw". Alice has
// the role app, which has the given permissions.
func (m *member) populate(perms ...*authpb.Permission) {
	t, ctx := m.cluster.t, m.cluster.t.Context()
	must(t, errOf(m.RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: "app"})))
	for _, perm := range perms {
		must(t, errOf(m.RoleGrantPermission(ctx, &pb.AuthRoleGrantPermissionRequest{Name: "app", Perm: perm})))
	}
	for name, role := range map[string]string{"root": "root", "alice": "app"} {
		must(t, errOf(m.UserAdd(ctx, &pb.AuthUserAddRequest{Name: name, Password: "pw"})))
		must(t, errOf(m.UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: name, Role: role})))
	}
	must(t, errOf(m.AuthEnable(ctx, &pb.AuthEnableRequest{})))
}

func (m *member) token(name string) string {
	m.cluster.t.Helper()
	resp, err := m.Authenticate(m.cluster.t.Context(), &pb.AuthenticateRequest{Name: name, Password: "pw"})
	must(m.cluster.t, err)
	return resp.Token
}

func (m *member) login(name string) context.Context {
	m.cluster.t.Helper()
	return incoming("token", m.token(name))
}

// wantCaller checks who a request is from. An empty name is nobody.
func (m *member) wantCaller(ctx context.Context, name string, want error) {
	m.cluster.t.Helper()
	if caller, err := m.guard.Caller(ctx); caller.GetUser() != name || !errors.Is(err, want) {
		m.cluster.t.Fatalf("the caller is %q, %v; want %q, %v", caller.GetUser(), err, name, want)
	}
}

func incoming(pairs ...string) context.Context {
	return metadata.NewIncomingContext(context.Background(), metadata.Pairs(pairs...))
}

func permission(kind authpb.Permission_Type, key, end string) *authpb.Permission {
	return &authpb.Permission{PermType: kind, Key: []byte(key), RangeEnd: []byte(end)}
}

func errOf[T any](_ T, err error) error { return err }

func must(t *testing.T, err error) {
	t.Helper()
	wantErr(t, err, nil)
}

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}
