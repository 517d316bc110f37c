package authservice

import (
	"cmp"
	"context"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

// Config is what a [Service] needs.
type Config struct {
	// Guard also supplies the store and the barrier.
	Guard *Guard
	// Proposer takes the commands of clients.
	Proposer Proposer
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

	cfg       Config
	guard     *Guard
	passwords *passwords
}

// New returns the Auth API.
func New(cfg Config) *Service {
	return &Service{cfg: cfg, guard: cfg.Guard, passwords: newPasswords(cfg.BcryptCost)}
}

// Collectors returns the service's metrics, for the caller to register.
func (s *Service) Collectors() []prometheus.Collector {
	return []prometheus.Collector{s.passwords.pending}
}

// Authenticate exchanges a password for a token.
func (s *Service) Authenticate(ctx context.Context, req *pb.AuthenticateRequest) (*pb.AuthenticateResponse, error) {
	st, err := s.currentForLogin(ctx)
	if err != nil {
		return nil, err
	}
	if !st.Enabled() {
		return nil, rpctypes.ErrGRPCAuthNotEnabled
	}
	if err := s.checkPassword(ctx, st, req.Name, req.Password); err != nil {
		return nil, err
	}
	token, err := s.guard.issue(ctx, req.Name, st.Revision())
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
	return &pb.AuthStatusResponse{Header: s.cfg.Header(), Enabled: st.Enabled(), AuthRevision: st.Revision()}, nil
}

// UserGet lists a user's roles, for root or that user.
func (s *Service) UserGet(ctx context.Context, req *pb.AuthUserGetRequest) (*pb.AuthUserGetResponse, error) {
	st, caller, err := s.view(ctx)
	if err != nil {
		return nil, err
	}
	if err := st.CheckRoot(caller); err != nil && req.Name != caller.GetUser() {
		return nil, err
	}
	u := st.User(req.Name)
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
	if !slices.Contains(st.User(caller.GetUser()).GetRoles(), req.Role) {
		if err := st.CheckRoot(caller); err != nil {
			return nil, err
		}
	}
	role := st.Role(req.Role)
	if role == nil {
		return nil, rpctypes.ErrGRPCRoleNotFound
	}
	perms := role.KeyPermission
	if req.Role == auth.Root {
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
	return &pb.AuthUserListResponse{Header: s.cfg.Header(), Users: st.UserNames()}, nil
}

// RoleList names every role.
func (s *Service) RoleList(ctx context.Context, _ *pb.AuthRoleListRequest) (*pb.AuthRoleListResponse, error) {
	st, err := s.rootView(ctx)
	if err != nil {
		return nil, err
	}
	return &pb.AuthRoleListResponse{Header: s.cfg.Header(), Roles: st.RoleNames()}, nil
}

// AuthEnable turns auth on. The user root must exist and have the role root.
func (s *Service) AuthEnable(ctx context.Context, req *pb.AuthEnableRequest) (*pb.AuthEnableResponse, error) {
	header, err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_Enable{Enable: req}})
	if err != nil {
		return nil, err
	}
	return &pb.AuthEnableResponse{Header: header}, nil
}

// AuthDisable turns auth off.
func (s *Service) AuthDisable(ctx context.Context, req *pb.AuthDisableRequest) (*pb.AuthDisableResponse, error) {
	header, err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_Disable{Disable: req}})
	if err != nil {
		return nil, err
	}
	return &pb.AuthDisableResponse{Header: header}, nil
}

// UserAdd creates a user.
func (s *Service) UserAdd(ctx context.Context, req *pb.AuthUserAddRequest) (*pb.AuthUserAddResponse, error) {
	add := &pb.AuthUserAddRequest{Name: req.Name, Options: req.Options, HashedPassword: req.HashedPassword}
	if !req.Options.GetNoPassword() && (req.Password != "" || req.HashedPassword == "") {
		var err error
		if add.HashedPassword, err = s.passwords.hash(ctx, req.Password); err != nil {
			return nil, err
		}
	}
	header, err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserAdd{UserAdd: add}})
	if err != nil {
		return nil, err
	}
	return &pb.AuthUserAddResponse{Header: header}, nil
}

// UserChangePassword sets a password, and ends the user's tokens.
func (s *Service) UserChangePassword(ctx context.Context, req *pb.AuthUserChangePasswordRequest) (*pb.AuthUserChangePasswordResponse, error) {
	if len(req.HashedPassword) > maxHashBytes {
		return nil, errHashTooLong
	}
	set := &pb.AuthUserChangePasswordRequest{Name: req.Name, HashedPassword: req.HashedPassword}
	if req.Password != "" {
		var err error
		if set.HashedPassword, err = s.passwords.hash(ctx, req.Password); err != nil {
			return nil, err
		}
	}
	header, err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserChangePassword{UserChangePassword: set}})
	if err != nil {
		return nil, err
	}
	return &pb.AuthUserChangePasswordResponse{Header: header}, nil
}

// UserDelete deletes a user, and ends its tokens.
func (s *Service) UserDelete(ctx context.Context, req *pb.AuthUserDeleteRequest) (*pb.AuthUserDeleteResponse, error) {
	header, err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserDelete{UserDelete: req}})
	if err != nil {
		return nil, err
	}
	return &pb.AuthUserDeleteResponse{Header: header}, nil
}

// UserGrantRole gives a user a role.
func (s *Service) UserGrantRole(ctx context.Context, req *pb.AuthUserGrantRoleRequest) (*pb.AuthUserGrantRoleResponse, error) {
	header, err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserGrantRole{UserGrantRole: req}})
	if err != nil {
		return nil, err
	}
	return &pb.AuthUserGrantRoleResponse{Header: header}, nil
}

// UserRevokeRole takes a role from a user.
func (s *Service) UserRevokeRole(ctx context.Context, req *pb.AuthUserRevokeRoleRequest) (*pb.AuthUserRevokeRoleResponse, error) {
	header, err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserRevokeRole{UserRevokeRole: req}})
	if err != nil {
		return nil, err
	}
	return &pb.AuthUserRevokeRoleResponse{Header: header}, nil
}

// RoleAdd creates a role without permissions.
func (s *Service) RoleAdd(ctx context.Context, req *pb.AuthRoleAddRequest) (*pb.AuthRoleAddResponse, error) {
	header, err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleAdd{RoleAdd: req}})
	if err != nil {
		return nil, err
	}
	return &pb.AuthRoleAddResponse{Header: header}, nil
}

// RoleDelete deletes a role, and takes it from its holders.
func (s *Service) RoleDelete(ctx context.Context, req *pb.AuthRoleDeleteRequest) (*pb.AuthRoleDeleteResponse, error) {
	header, err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleDelete{RoleDelete: req}})
	if err != nil {
		return nil, err
	}
	return &pb.AuthRoleDeleteResponse{Header: header}, nil
}

// RoleGrantPermission lets a role use a range of keys.
func (s *Service) RoleGrantPermission(ctx context.Context, req *pb.AuthRoleGrantPermissionRequest) (*pb.AuthRoleGrantPermissionResponse, error) {
	header, err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleGrantPermission{RoleGrantPermission: req}})
	if err != nil {
		return nil, err
	}
	return &pb.AuthRoleGrantPermissionResponse{Header: header}, nil
}

// RoleRevokePermission removes the permission for exactly the given range.
func (s *Service) RoleRevokePermission(ctx context.Context, req *pb.AuthRoleRevokePermissionRequest) (*pb.AuthRoleRevokePermissionResponse, error) {
	header, err := s.change(ctx, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleRevokePermission{RoleRevokePermission: req}})
	if err != nil {
		return nil, err
	}
	return &pb.AuthRoleRevokePermissionResponse{Header: header}, nil
}

// change proposes a command, which checks its caller when it applies. The header
// has the revision at which it did.
func (s *Service) change(ctx context.Context, cmd *recordpb.AuthCommand) (*pb.ResponseHeader, error) {
	caller, err := s.guard.Caller(ctx)
	if err != nil {
		return nil, err
	}
	if tooLarge := checkFitsBackup(s.guard.store.View(), cmd); tooLarge != nil {
		// The error tells of a user or a role, which only root may see.
		return nil, cmp.Or(s.guard.RequireRoot(ctx), tooLarge)
	}
	result, err := s.cfg.Proposer.Propose(ctx, &recordpb.Command{Caller: caller, Op: &recordpb.Command_Auth{Auth: cmd}})
	header := s.cfg.Header()
	header.Revision = command.AppliedAt(result)
	return header, err
}

func (s *Service) current(ctx context.Context) (*auth.View, error) {
	if err := s.guard.cfg.Barrier.Wait(ctx); err != nil {
		return nil, err
	}
	return s.guard.store.View(), nil
}

func (s *Service) view(ctx context.Context) (*auth.View, *recordpb.Caller, error) {
	st, err := s.current(ctx)
	if err != nil {
		return nil, nil, err
	}
	caller, err := s.guard.Caller(ctx)
	return st, caller, err
}

func (s *Service) rootView(ctx context.Context) (*auth.View, error) {
	st, caller, err := s.view(ctx)
	if err != nil {
		return nil, err
	}
	return st, st.CheckRoot(caller)
}
