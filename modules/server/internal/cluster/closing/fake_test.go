package closing

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/crypto/bcrypt"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/published"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

const (
	fakeMember   = 0x8e9e05c52164694d
	fakeRevision = 42
)

var errLost = errors.New("the link is down")

// fake is a source. Package auth keeps its users, by etcd's rules, and the fake adds
// what etcd's API does otherwise than Rung's.
type fake struct {
	mu    sync.Mutex
	store *auth.Writer
	batch backend.Batch
	// jwt makes every change of users outdate all tokens.
	jwt bool

	alarms []*pb.AlarmMember
	// leases holds the seconds that each has left. All are granted for 60.
	leases map[int64]int64

	requests, changes, openStreams int
	// From request number failAt on, all fail. With applied, that one still takes effect.
	failAt  int
	applied bool
	// before is called ahead of each request, with mu held.
	before func(request any)
}

func newFake(t testing.TB, state auth.State) *fake {
	t.Helper()
	batch, err := backendtest.New().Batch()
	must(t, err)
	f := &fake{store: auth.NewStore(published.New()).Writer(), batch: batch, leases: map[int64]int64{}}
	must(t, auth.Import(batch, state))
	must(t, f.store.Load(batch))
	return f
}

func (f *fake) clone(t testing.TB) *fake {
	t.Helper()
	c := newFake(t, f.state(t))
	c.jwt, c.alarms, c.leases = f.jwt, slices.Clone(f.alarms), maps.Clone(f.leases)
	return c
}

func (f *fake) state(t testing.TB) auth.State {
	t.Helper()
	state, err := auth.Export(f.batch)
	must(t, err)
	return state
}

// do makes changes as someone with a certificate named root.
func (f *fake) do(t testing.TB, cmds ...*command) {
	t.Helper()
	for _, cmd := range cmds {
		must(t, f.store.Apply(f.batch, cmd, &recordpb.Caller{User: auth.Root}))
	}
}

// cheapHash stands for bcrypt where the package under test only carries a hash.
func cheapHash(password string) []byte { return []byte("hash of " + password) }

// verdicts spares the tests most of bcrypt's work.
var verdicts sync.Map

func matches(hash []byte, password string) bool {
	if !strings.HasPrefix(string(hash), "$2") {
		return string(hash) == string(cheapHash(password))
	}
	pair := [2]string{string(hash), password}
	verdict, known := verdicts.Load(pair)
	if !known {
		verdict = bcrypt.CompareHashAndPassword(hash, []byte(password)) == nil
		verdicts.Store(pair, verdict)
	}
	return verdict.(bool)
}

// admits reports whether a login has the root role.
func (f *fake) admits(l Login) bool {
	u := f.store.View().User(l.User)
	return u != nil && slices.Contains(u.Roles, auth.Root) && matches(u.PasswordHash, l.Password)
}

// link is a connection to a fake, with a certificate of that name if it is not empty.
type link struct {
	*fake
	certificate string
}

func (l link) caller(ctx context.Context) (*recordpb.Caller, error) {
	md, _ := metadata.FromOutgoingContext(ctx)
	tokens, view := md.Get(rpctypes.TokenFieldNameGRPC), l.store.View()
	if len(tokens) == 0 || !view.Enabled() {
		return &recordpb.Caller{User: l.certificate}, nil
	}
	digits, user, _ := strings.Cut(tokens[0], " ")
	revision, _ := strconv.ParseUint(digits, 10, 64)
	caller := &recordpb.Caller{User: user, Revision: revision}
	if l.jwt && revision < view.Revision() {
		// etcd checks the revision only where a request names keys.
		return &recordpb.Caller{User: user}, rpctypes.ErrGRPCAuthOldRevision
	}
	if !view.LoginHolds(caller) {
		return nil, rpctypes.ErrGRPCInvalidAuthToken
	}
	return caller, nil
}

func (l link) Invoke(ctx context.Context, _ string, request, reply any, _ ...grpc.CallOption) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests++
	lost := l.failAt > 0 && l.requests >= l.failAt
	if lost && (l.requests > l.failAt || !l.applied) {
		return errLost
	}
	if l.before != nil {
		l.before(request)
	}
	answer, err := l.serve(ctx, request)
	if lost {
		return errLost
	}
	if err == nil && answer != nil {
		proto.Merge(reply.(proto.Message), answer)
	}
	return err
}

func (l link) serve(ctx context.Context, request any) (proto.Message, error) {
	view := l.store.View()
	if r, is := request.(*pb.AuthenticateRequest); is {
		switch u := view.User(r.Name); {
		case !view.Enabled():
			return nil, rpctypes.ErrGRPCAuthNotEnabled
		case u.GetNoPassword():
			return nil, auth.ErrNoPassword
		case u == nil || !matches(u.PasswordHash, r.Password):
			return nil, rpctypes.ErrGRPCAuthFailed
		}
		return &pb.AuthenticateResponse{Token: fmt.Sprintf("%d %s", view.Revision(), r.Name)}, nil
	}
	caller, err := l.caller(ctx)
	if _, keys := request.(*pb.RangeRequest); err != nil && (keys || caller == nil) {
		return nil, err
	}
	r, _ := request.(*pb.AuthRoleGetRequest)
	if err := view.CheckRoot(caller); err != nil && !slices.Contains(view.User(caller.User).GetRoles(), r.GetRole()) {
		return nil, err
	}
	if reply, err := statetest.ReadAuth(view, nil, request); reply != nil || err != nil {
		return reply, err
	}

	switch r := request.(type) {
	case *pb.RangeRequest:
		return &pb.RangeResponse{Header: &pb.ResponseHeader{Revision: fakeRevision}}, nil
	case *pb.MemberListRequest:
		return &pb.MemberListResponse{Members: []*pb.Member{{ID: fakeMember}, {ID: 7<<32 | 1}}}, nil
	case *pb.AlarmRequest:
		l.alarms = slices.DeleteFunc(l.alarms, func(a *pb.AlarmMember) bool {
			return r.Action == pb.AlarmRequest_DEACTIVATE && a.Alarm == r.Alarm && a.MemberID == r.MemberID
		})
		return &pb.AlarmResponse{Alarms: l.alarms}, nil
	case *pb.LeaseLeasesRequest:
		list := new(pb.LeaseLeasesResponse)
		for _, id := range slices.Sorted(maps.Keys(l.leases)) {
			list.Leases = append(list.Leases, &pb.LeaseStatus{ID: id})
		}
		return list, nil
	case *pb.LeaseTimeToLiveRequest:
		return &pb.LeaseTimeToLiveResponse{TTL: l.leases[r.ID]}, nil
	case *pb.LeaseGrantRequest:
		if len(l.alarms) > 0 {
			return nil, rpctypes.ErrGRPCCorrupt
		}
		if _, exists := l.leases[r.ID]; exists {
			return nil, rpctypes.ErrGRPCLeaseExist
		}
		l.leases[r.ID] = r.TTL
		return nil, nil
	}
	l.changes++
	return nil, l.store.Apply(l.batch, commandOf(request), caller)
}

func commandOf(request any) *command {
	switch r := request.(type) {
	case *pb.AuthEnableRequest:
		return &command{Op: &recordpb.AuthCommand_Enable{Enable: r}}
	case *pb.AuthDisableRequest:
		return &command{Op: &recordpb.AuthCommand_Disable{Disable: r}}
	case *pb.AuthUserAddRequest:
		// etcd ignores the hash in the request.
		hash := base64.StdEncoding.EncodeToString(cheapHash(r.Password))
		return &command{Op: &recordpb.AuthCommand_UserAdd{UserAdd: &pb.AuthUserAddRequest{Name: r.Name, Options: r.Options, HashedPassword: hash}}}
	case *pb.AuthUserDeleteRequest:
		return userDelete(r.Name)
	case *pb.AuthUserChangePasswordRequest:
		return &command{Op: &recordpb.AuthCommand_UserChangePassword{UserChangePassword: r}}
	case *pb.AuthUserGrantRoleRequest:
		return grantRole(r.User, r.Role)
	case *pb.AuthUserRevokeRoleRequest:
		return revokeRole(r.Name, r.Role)
	case *pb.AuthRoleAddRequest:
		return roleAdd(r.Name)
	case *pb.AuthRoleDeleteRequest:
		return roleDelete(r.Role)
	case *pb.AuthRoleGrantPermissionRequest:
		return &command{Op: &recordpb.AuthCommand_RoleGrantPermission{RoleGrantPermission: r}}
	case *pb.AuthRoleRevokePermissionRequest:
		return &command{Op: &recordpb.AuthCommand_RoleRevokePermission{RoleRevokePermission: r}}
	}
	panic(fmt.Sprintf("the fake does not serve %T", request))
}

// renewals is a keep-alive stream that answers in reverse, as a proxy may. Like etcd's, it
// hangs on a lease that has run out under a CORRUPT alarm.
type renewals struct {
	grpc.ClientStream
	source *fake
	ctx    context.Context
	wake   chan struct{}

	asked        []int64
	hung, closed bool
}

func (l link) NewStream(ctx context.Context, _ *grpc.StreamDesc, _ string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.requests++; l.failAt > 0 && l.requests >= l.failAt {
		return nil, errLost
	}
	if _, err := l.caller(ctx); err != nil {
		return nil, err
	}
	l.openStreams++
	return &renewals{source: l.fake, ctx: ctx, wake: make(chan struct{}, 1)}, nil
}

func (r *renewals) SendMsg(m any) error {
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	id := m.(*pb.LeaseKeepAliveRequest).ID
	if r.hung = r.hung || r.source.leases[id] <= 0 && slices.ContainsFunc(r.source.alarms, isCorrupt); !r.hung {
		r.asked = append(r.asked, id)
	}
	select {
	case r.wake <- struct{}{}:
	default:
	}
	return nil
}

func (r *renewals) CloseSend() error { r.closed = true; return nil }

func (r *renewals) RecvMsg(m any) error {
	for !r.answer(m.(*pb.LeaseKeepAliveResponse)) {
		if r.closed {
			r.source.openStreams--
			return io.EOF
		}
		select {
		case <-r.wake:
		case <-r.ctx.Done():
			return r.ctx.Err()
		}
	}
	return nil
}

func (r *renewals) answer(reply *pb.LeaseKeepAliveResponse) bool {
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	if len(r.asked) == 0 {
		return false
	}
	reply.ID, r.asked = r.asked[len(r.asked)-1], r.asked[:len(r.asked)-1]
	if r.source.leases[reply.ID] > 0 {
		r.source.leases[reply.ID], reply.TTL = 60, 60
	}
	return true
}

// follower is Rung's connection. It logs in as User, or else with the follow credentials.
type follower struct {
	link
	key    string
	follow Login

	mu    sync.Mutex
	token string
}

func (c *follower) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.link.Invoke(withToken(ctx, c.token), method, request, reply)
	for _, way := range []Login{{User, c.key}, c.follow} {
		if !refused(err) {
			break
		}
		var login pb.AuthenticateResponse
		if way.User != "" {
			if err = c.link.Invoke(ctx, "", &pb.AuthenticateRequest{Name: way.User, Password: way.Password}, &login); err != nil {
				continue
			}
		}
		c.token = login.Token
		err = c.link.Invoke(withToken(ctx, c.token), method, request, reply)
	}
	return err
}

// users builds a state from lines such as "alice pw r1 r2" and "role r1 rw:a-c". The
// password "-" makes a user that has none, and "?" one with an empty hash.
func users(enabled bool, lines ...string) auth.State {
	s := auth.State{Enabled: enabled, Revision: 10}
	for _, line := range lines {
		words := strings.Fields(line)
		if words[0] != "role" {
			u := &authpb.User{Name: []byte(words[0]), Roles: words[2:], Options: &authpb.UserAddOptions{NoPassword: words[1] == "-"}}
			if words[1] != "-" && words[1] != "?" {
				u.Password = cheapHash(words[1])
			}
			s.Users = append(s.Users, u)
			continue
		}
		role := &authpb.Role{Name: []byte(words[1])}
		for _, word := range words[2:] {
			kind, keys, _ := strings.Cut(word, ":")
			key, end, _ := strings.Cut(keys, "-")
			role.KeyPermission = append(role.KeyPermission, rights{strings.Contains(kind, "r"), strings.Contains(kind, "w")}.permission(keyRange{key, end}).proto())
		}
		s.Roles = append(s.Roles, role)
	}
	return s
}

// describe shows all of a state but its revision, in one order.
func describe(s auth.State) string {
	lines := []string{fmt.Sprint("auth on: ", s.Enabled)}
	for _, u := range s.Users {
		lines = append(lines, fmt.Sprintf("user %s %q none=%v %v", u.Name, u.Password, u.Options.GetNoPassword(), slices.Sorted(slices.Values(u.Roles))))
	}
	for _, r := range s.Roles {
		lines = append(lines, fmt.Sprintf("role %s", r.Name))
		for _, p := range r.KeyPermission {
			lines = append(lines, fmt.Sprintf("role %s %v %.40q %q", r.Name, p.PermType, p.Key, p.RangeEnd))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func (f *fake) expect(t testing.TB, oneOf ...auth.State) {
	t.Helper()
	have := describe(f.state(t))
	if !slices.ContainsFunc(oneOf, func(s auth.State) bool { return describe(s) == have }) {
		t.Fatalf("the source has\n%s\n\nwant\n%s", have, describe(oneOf[len(oneOf)-1]))
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	wantErr(t, err, nil)
}

func wantErr(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}
