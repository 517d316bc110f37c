package authservice

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

func TestEnableNeedsRoot(t *testing.T) {
	m, ctx := newCluster(t, "simple").join(), t.Context()
	wantErr(t, errOf(m.AuthEnable(ctx, &pb.AuthEnableRequest{})), rpctypes.ErrGRPCRootUserNotExist)
	must(t, errOf(m.UserAdd(ctx, &pb.AuthUserAddRequest{Name: "root"})))
	wantErr(t, errOf(m.AuthEnable(ctx, &pb.AuthEnableRequest{})), rpctypes.ErrGRPCRootRoleNotExist)
	wantErr(t, errOf(m.Authenticate(ctx, &pb.AuthenticateRequest{Name: "root"})), rpctypes.ErrGRPCAuthNotEnabled)
}

func TestRefusalsChangeNothing(t *testing.T) {
	m := newCluster(t, "simple").join()
	m.populate()
	root, alice, nobody := m.login("root"), m.login("alice"), t.Context()
	must(t, errOf(m.UserAdd(root, &pb.AuthUserAddRequest{Name: "cert", Options: &authpb.UserAddOptions{NoPassword: true}})))
	revision, size := m.store.View().Revision(), m.backend.Size()

	grant := func(role string, perm *authpb.Permission) error {
		return errOf(m.RoleGrantPermission(root, &pb.AuthRoleGrantPermissionRequest{Name: role, Perm: perm}))
	}
	wantErr(t, errOf(m.UserAdd(nobody, &pb.AuthUserAddRequest{Name: "x"})), rpctypes.ErrGRPCUserEmpty)
	wantErr(t, errOf(m.UserAdd(alice, &pb.AuthUserAddRequest{Name: "x"})), rpctypes.ErrGRPCPermissionDenied)
	wantErr(t, errOf(m.UserAdd(root, &pb.AuthUserAddRequest{})), rpctypes.ErrGRPCUserEmpty)
	wantErr(t, errOf(m.UserAdd(root, &pb.AuthUserAddRequest{Name: "alice"})), rpctypes.ErrGRPCUserAlreadyExist)
	wantErr(t, errOf(m.UserDelete(root, &pb.AuthUserDeleteRequest{Name: "root"})), rpctypes.ErrGRPCInvalidAuthMgmt)
	wantErr(t, errOf(m.UserDelete(root, &pb.AuthUserDeleteRequest{Name: "x"})), rpctypes.ErrGRPCUserNotFound)
	wantErr(t, errOf(m.UserChangePassword(root, &pb.AuthUserChangePasswordRequest{Name: "alice", HashedPassword: "!"})), auth.ErrNoPassword)
	wantErr(t, errOf(m.UserGrantRole(root, &pb.AuthUserGrantRoleRequest{User: "alice", Role: "x"})), rpctypes.ErrGRPCRoleNotFound)
	wantErr(t, errOf(m.UserGrantRole(root, &pb.AuthUserGrantRoleRequest{User: "alice", Role: "app"})), nil)
	wantErr(t, errOf(m.UserRevokeRole(root, &pb.AuthUserRevokeRoleRequest{Name: "root", Role: "root"})), rpctypes.ErrGRPCInvalidAuthMgmt)
	wantErr(t, errOf(m.UserRevokeRole(root, &pb.AuthUserRevokeRoleRequest{Name: "alice", Role: "x"})), rpctypes.ErrGRPCRoleNotGranted)
	wantErr(t, errOf(m.RoleAdd(root, &pb.AuthRoleAddRequest{})), rpctypes.ErrGRPCRoleEmpty)
	wantErr(t, errOf(m.RoleAdd(root, &pb.AuthRoleAddRequest{Name: "app"})), rpctypes.ErrGRPCRoleAlreadyExist)
	wantErr(t, errOf(m.RoleDelete(root, &pb.AuthRoleDeleteRequest{Role: "root"})), rpctypes.ErrGRPCInvalidAuthMgmt)
	wantErr(t, grant("app", nil), rpctypes.ErrGRPCPermissionNotGiven)
	wantErr(t, grant("app", permission(authpb.Permission_READ, "b", "a")), rpctypes.ErrGRPCInvalidAuthMgmt)
	wantErr(t, grant("x", permission(authpb.Permission_READ, "a", "")), rpctypes.ErrGRPCRoleNotFound)
	wantErr(t, errOf(m.RoleRevokePermission(root, &pb.AuthRoleRevokePermissionRequest{Role: "app"})), rpctypes.ErrGRPCPermissionNotGranted)
	wantErr(t, errOf(m.AuthDisable(alice, &pb.AuthDisableRequest{})), rpctypes.ErrGRPCPermissionDenied)
	wantErr(t, errOf(m.Authenticate(nobody, &pb.AuthenticateRequest{Name: "alice", Password: "no"})), rpctypes.ErrGRPCAuthFailed)
	wantErr(t, errOf(m.Authenticate(nobody, &pb.AuthenticateRequest{Name: "x"})), rpctypes.ErrGRPCAuthFailed)
	wantErr(t, errOf(m.Authenticate(nobody, &pb.AuthenticateRequest{Name: "cert"})), auth.ErrNoPassword)

	wantErr(t, errOf(m.UserGet(alice, &pb.AuthUserGetRequest{Name: "alice"})), nil)
	wantErr(t, errOf(m.UserGet(alice, &pb.AuthUserGetRequest{Name: "root"})), rpctypes.ErrGRPCPermissionDenied)
	wantErr(t, errOf(m.RoleGet(alice, &pb.AuthRoleGetRequest{Role: "app"})), nil)
	wantErr(t, errOf(m.RoleGet(alice, &pb.AuthRoleGetRequest{Role: "root"})), rpctypes.ErrGRPCPermissionDenied)
	wantErr(t, errOf(m.UserList(alice, &pb.AuthUserListRequest{})), rpctypes.ErrGRPCPermissionDenied)
	wantErr(t, errOf(m.RoleList(nobody, &pb.AuthRoleListRequest{})), rpctypes.ErrGRPCUserEmpty)

	if m.store.View().Revision() != revision || m.backend.Size() != size {
		t.Errorf("revision %d and size %v became %d and %v", revision, size, m.store.View().Revision(), m.backend.Size())
	}
}

func TestChangesSurviveRestart(t *testing.T) {
	m := newCluster(t, "simple").join()
	m.populate(permission(authpb.Permission_READ, "b", ""), permission(authpb.Permission_READ, "a", "c"), permission(authpb.Permission_WRITE, "b", ""))
	root := m.login("root")
	long := strings.Repeat("z", 2*backend.MaxKeySize)
	must(t, errOf(m.RoleAdd(root, &pb.AuthRoleAddRequest{Name: long})))
	must(t, errOf(m.RoleAdd(root, &pb.AuthRoleAddRequest{Name: "gone"})))
	must(t, errOf(m.UserGrantRole(root, &pb.AuthUserGrantRoleRequest{User: "alice", Role: "gone"})))
	must(t, errOf(m.RoleDelete(root, &pb.AuthRoleDeleteRequest{Role: "gone"})))
	m.restart()

	role, err := m.RoleGet(root, &pb.AuthRoleGetRequest{Role: "app"})
	want := &pb.AuthRoleGetResponse{Header: new(pb.ResponseHeader), Perm: []*authpb.Permission{permission(authpb.Permission_READ, "a", "c"), permission(authpb.Permission_WRITE, "b", "")}}
	if err != nil || !proto.Equal(role, want) {
		t.Errorf("got %v, %v; want %v", role, err, want)
	}
	if roles, err := m.RoleList(root, &pb.AuthRoleListRequest{}); err != nil || !slices.Equal(roles.Roles, []string{"app", long}) {
		t.Errorf("got %d roles, %v", len(roles.GetRoles()), err)
	}
	if user, err := m.UserGet(root, &pb.AuthUserGetRequest{Name: "alice"}); err != nil || !slices.Equal(user.Roles, []string{"app"}) {
		t.Errorf("alice has %v, %v", user, err)
	}
	if got, err := m.AuthStatus(t.Context(), &pb.AuthStatusRequest{}); err != nil || !got.Enabled || got.AuthRevision != 13 {
		t.Errorf("got %v, %v; want enabled at revision 13", got, err)
	}
}

func TestAuthStatusNamesItsVersion(t *testing.T) {
	m := newCluster(t, "simple").join()
	m.cfg.Enabled = func(version.Feature) bool { return false }
	_, err := m.AuthStatus(t.Context(), &pb.AuthStatusRequest{})
	if status.Code(err) != codes.Unimplemented || !strings.Contains(err.Error(), "3.5") {
		t.Errorf("got %v", err)
	}
}

func TestPasswordsStayOutOfTheLog(t *testing.T) {
	c := newCluster(t, "simple")
	m := c.join()
	const password = "correct horse"
	for _, options := range []*authpb.UserAddOptions{nil, {NoPassword: true}} {
		_, _ = m.UserAdd(t.Context(), &pb.AuthUserAddRequest{Name: "u", Password: password, Options: options})
	}
	must(t, errOf(m.UserChangePassword(t.Context(), &pb.AuthUserChangePasswordRequest{Name: "u", Password: password})))
	for _, cmd := range c.log {
		if encoded, err := proto.Marshal(cmd); err != nil || bytes.Contains(encoded, []byte(password)) {
			t.Errorf("logged %v, %v", cmd, err)
		}
	}
}

func TestRestoreKeepsUsersButNoTokens(t *testing.T) {
	m := newCluster(t, "simple").join()
	m.populate(permission(authpb.Permission_READ, "a", ""))
	old := m.login("alice")
	var saved auth.State
	m.write(func(b backend.Batch) {
		var err error
		saved, err = auth.Export(b)
		must(t, err)
	})

	restored := newCluster(t, "simple").join()
	restored.write(func(b backend.Batch) { must(t, auth.Import(b, saved)) })
	restored.restart()
	unsigned := simpleToken{revision: saved.Revision, until: 1 << 60, user: "root"}.encode(nil)
	restored.wantCaller(incoming("token", unsigned), "", rpctypes.ErrGRPCInvalidAuthToken)
	must(t, errOf(restored.guard.CheckWatch(restored.login("alice"), []byte("a"), nil)))
	restored.wantCaller(old, "", rpctypes.ErrGRPCInvalidAuthToken)
	if got := restored.store.View().Revision(); got != m.store.View().Revision() {
		t.Errorf("revision %d, want %d", got, m.store.View().Revision())
	}

	restored.write(func(b backend.Batch) {
		must(t, b.Put(tables.Auth, []byte("x"), []byte{0xff}))
		if auth.NewStore(published.New()).Writer().Load(b) == nil {
			t.Error("loaded a damaged row")
		}
	})
}
