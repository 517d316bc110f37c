package auth

import (
	"context"
	"encoding/base64"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/crypto/bcrypt"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// ServiceConfig is what a [Service] needs.
type ServiceConfig struct {
	// Guard also supplies the store, the proposer and the barrier.
	Guard *Guard
	// BcryptCost is that of new passwords. Out of range, it is bcrypt's default.
	BcryptCost int
	// Enabled reports whether the cluster version has a feature.
	Enabled func(version.Feature) bool
	// Header returns a new header with the current revision.
	Header func() *pb.ResponseHeader
}

// Service is etcd's Auth API. Its reads are linearizable, and write nothing.
type Service struct {
	pb.UnimplementedAuthServer

	cfg   ServiceConfig
	guard *Guard
}

// NewService returns the Auth API.
func NewService(cfg ServiceConfig) *Service {
	if cfg.BcryptCost < bcrypt.MinCost || cfg.BcryptCost > bcrypt.MaxCost {
		cfg.BcryptCost = bcrypt.DefaultCost
	}
	return &Service{cfg: cfg, guard: cfg.Guard}
}

// Authenticate exchanges a password for a token.
func (s *Service) Authenticate(ctx context.Context, req *pb.AuthenticateRequest) (*pb.AuthenticateResponse, error) {
	st, err := s.current(ctx)
	if err != nil {
		return nil, err
	}
	switch u := st.users[req.Name]; {
	case !st.enabled:
		return nil, rpctypes.ErrGRPCAuthNotEnabled
	case u != nil && u.NoPassword:
		return nil, errNoPassword
	case u == nil || bcrypt.CompareHashAndPassword(u.PasswordHash, []byte(req.Password)) != nil:
		s.guard.cfg.Logger.Warn("refused a login with a wrong user name or password", "user", req.Name)
		return nil, rpctypes.ErrGRPCAuthFailed
	}
	token, err := s.guard.issue(ctx, req.Name, st.revision)
	if err != nil {
		return nil, err
	}
	return &pb.AuthenticateResponse{Header: s.cfg.Header(), Token: token}, nil
}

// AuthStatus tells anyone whether auth is on.
func (s *Service) AuthStatus(ctx context.Context, _ *pb.AuthStatusRequest) (*pb.AuthStatusResponse, error) {
	if !s.cfg.Enabled(release.AuthStatus) {
		needed, _ := release.All().Since(release.AuthStatus)
		return nil, status.Errorf(codes.Unimplemented,
			"rung: AuthStatus needs cluster version %s or later; upgrade every member, and finalize if the version is held", needed)
	}
	st, _, err := s.view(ctx)
	if err != nil {
		return nil, err
	}
	return &pb.AuthStatusResponse{Header: s.cfg.Header(), Enabled: st.enabled, AuthRevision: st.revision}, nil
}

// UserGet lists a user's roles, for root or that user.
func (s *Service) UserGet(ctx context.Context, req *pb.AuthUserGetRequest) (*pb.AuthUserGetResponse, error) {
	st, caller, err := s.view(ctx)
	if err != nil {
		return nil, err
	}
	if err := st.checkRoot(caller); err != nil && req.Name != caller.GetUser() {
		return nil, err
	}
	u := st.users[req.Name]
	if u == nil {
		return nil, rpctypes.ErrGRPCUserNotFound
	}
	return &pb.AuthUserGetResponse{Header: s.cfg.Header(), Roles: u.Roles}, nil
}

// RoleGet lists a role's permissions, for root or a holder of the role.
func (s *Service) RoleGet(ctx context.Context, req *pb.AuthRoleGetRequest) (*pb.AuthRoleGetResponse, error) {
	st, caller, err := s.view(ctx)
	if err != nil {
		return nil, err
	}
	if u := st.users[caller.GetUser()]; u == nil || !u.hasRole(req.Role) {
		if err := st.checkRoot(caller); err != nil {
			return nil, err
		}
	}
	role := st.roles[req.Role]
	if role == nil {
		return nil, rpctypes.ErrGRPCRoleNotFound
	}
	perms := role.KeyPermission
	if req.Role == root {
		perms = []*authpb.Permission{{PermType: authpb.Permission_READWRITE, RangeEnd: []byte{0}}}
	}
	return &pb.AuthRoleGetResponse{Header: s.cfg.Header(), Perm: perms}, nil
}

// UserList names every user.
func (s *Service) UserList(ctx context.Context, _ *pb.AuthUserListRequest) (*pb.AuthUserListResponse, error) {
	st, err := s.rootView(ctx)
	if err != nil {
		return nil, err
	}
	return &pb.AuthUserListResponse{Header: s.cfg.Header(), Users: slices.Sorted(maps.Keys(st.users))}, nil
}

// RoleList names every role.
func (s *Service) RoleList(ctx context.Context, _ *pb.AuthRoleListRequest) (*pb.AuthRoleListResponse, error) {
	st, err := s.rootView(ctx)
	if err != nil {
		return nil, err
	}
	return &pb.AuthRoleListResponse{Header: s.cfg.Header(), Roles: slices.Sorted(maps.Keys(st.roles))}, nil
}

// AuthEnable turns auth on. The user root must exist and have the role root.
func (s *Service) AuthEnable(ctx context.Context, req *pb.AuthEnableRequest) (*pb.AuthEnableResponse, error) {
	if err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_Enable{Enable: req}}); err != nil {
		return nil, err
	}
	return &pb.AuthEnableResponse{Header: s.cfg.Header()}, nil
}

// AuthDisable turns auth off.
func (s *Service) AuthDisable(ctx context.Context, req *pb.AuthDisableRequest) (*pb.AuthDisableResponse, error) {
	if err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_Disable{Disable: req}}); err != nil {
		return nil, err
	}
	return &pb.AuthDisableResponse{Header: s.cfg.Header()}, nil
}

// UserAdd creates a user.
func (s *Service) UserAdd(ctx context.Context, req *pb.AuthUserAddRequest) (*pb.AuthUserAddResponse, error) {
	add := &pb.AuthUserAddRequest{Name: req.Name, Options: req.Options, HashedPassword: req.HashedPassword}
	if !req.Options.GetNoPassword() && (req.Password != "" || req.HashedPassword == "") {
		var err error
		if add.HashedPassword, err = s.hash(req.Password); err != nil {
			return nil, err
		}
	}
	if err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserAdd{UserAdd: add}}); err != nil {
		return nil, err
	}
	return &pb.AuthUserAddResponse{Header: s.cfg.Header()}, nil
}

// UserChangePassword sets a password, and ends the user's tokens.
func (s *Service) UserChangePassword(ctx context.Context, req *pb.AuthUserChangePasswordRequest) (*pb.AuthUserChangePasswordResponse, error) {
	set := &pb.AuthUserChangePasswordRequest{Name: req.Name, HashedPassword: req.HashedPassword}
	if req.Password != "" {
		var err error
		if set.HashedPassword, err = s.hash(req.Password); err != nil {
			return nil, err
		}
	}
	if err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserChangePassword{UserChangePassword: set}}); err != nil {
		return nil, err
	}
	return &pb.AuthUserChangePasswordResponse{Header: s.cfg.Header()}, nil
}

// UserDelete deletes a user, and ends its tokens.
func (s *Service) UserDelete(ctx context.Context, req *pb.AuthUserDeleteRequest) (*pb.AuthUserDeleteResponse, error) {
	if err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserDelete{UserDelete: req}}); err != nil {
		return nil, err
	}
	return &pb.AuthUserDeleteResponse{Header: s.cfg.Header()}, nil
}

// UserGrantRole gives a user a role.
func (s *Service) UserGrantRole(ctx context.Context, req *pb.AuthUserGrantRoleRequest) (*pb.AuthUserGrantRoleResponse, error) {
	if err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserGrantRole{UserGrantRole: req}}); err != nil {
		return nil, err
	}
	return &pb.AuthUserGrantRoleResponse{Header: s.cfg.Header()}, nil
}

// UserRevokeRole takes a role from a user.
func (s *Service) UserRevokeRole(ctx context.Context, req *pb.AuthUserRevokeRoleRequest) (*pb.AuthUserRevokeRoleResponse, error) {
	if err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserRevokeRole{UserRevokeRole: req}}); err != nil {
		return nil, err
	}
	return &pb.AuthUserRevokeRoleResponse{Header: s.cfg.Header()}, nil
}

// RoleAdd creates a role without permissions.
func (s *Service) RoleAdd(ctx context.Context, req *pb.AuthRoleAddRequest) (*pb.AuthRoleAddResponse, error) {
	if err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleAdd{RoleAdd: req}}); err != nil {
		return nil, err
	}
	return &pb.AuthRoleAddResponse{Header: s.cfg.Header()}, nil
}

// RoleDelete deletes a role, and takes it from its holders.
func (s *Service) RoleDelete(ctx context.Context, req *pb.AuthRoleDeleteRequest) (*pb.AuthRoleDeleteResponse, error) {
	if err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleDelete{RoleDelete: req}}); err != nil {
		return nil, err
	}
	return &pb.AuthRoleDeleteResponse{Header: s.cfg.Header()}, nil
}

// RoleGrantPermission lets a role use a range of keys.
func (s *Service) RoleGrantPermission(ctx context.Context, req *pb.AuthRoleGrantPermissionRequest) (*pb.AuthRoleGrantPermissionResponse, error) {
	if err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleGrantPermission{RoleGrantPermission: req}}); err != nil {
		return nil, err
	}
	return &pb.AuthRoleGrantPermissionResponse{Header: s.cfg.Header()}, nil
}

// RoleRevokePermission removes the permission for exactly the given range.
func (s *Service) RoleRevokePermission(ctx context.Context, req *pb.AuthRoleRevokePermissionRequest) (*pb.AuthRoleRevokePermissionResponse, error) {
	if err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleRevokePermission{RoleRevokePermission: req}}); err != nil {
		return nil, err
	}
	return &pb.AuthRoleRevokePermissionResponse{Header: s.cfg.Header()}, nil
}

// change proposes a command, which checks its caller when it applies.
func (s *Service) change(ctx context.Context, cmd *recordpb.AuthCommand) error {
	caller, err := s.guard.Caller(ctx)
	if err != nil {
		return err
	}
	return propose(ctx, s.guard.cfg.Proposer, caller, cmd)
}

func (s *Service) current(ctx context.Context) (*state, error) {
	if err := s.guard.cfg.Barrier.Wait(ctx); err != nil {
		return nil, err
	}
	return s.guard.store.state.Load(), nil
}

func (s *Service) view(ctx context.Context) (*state, *recordpb.Caller, error) {
	st, err := s.current(ctx)
	if err != nil {
		return nil, nil, err
	}
	caller, err := s.guard.Caller(ctx)
	return st, caller, err
}

func (s *Service) rootView(ctx context.Context) (*state, error) {
	st, caller, err := s.view(ctx)
	if err != nil {
		return nil, err
	}
	return st, st.checkRoot(caller)
}

// hash returns a password's hash in the form of etcd's hashedPassword fields.
func (s *Service) hash(password string) (string, error) {
	hash, err := bcrypt.GenerateFromPassword([]byte(password), s.cfg.BcryptCost)
	if err != nil {
		return "", status.Error(codes.Unknown, err.Error())
	}
	return base64.StdEncoding.EncodeToString(hash), nil
}
