package statetest

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

// ReadAuth answers a request that reads users or roles, as etcd does. It returns nil and
// no error for any other request.
func ReadAuth(view *auth.View, header *pb.ResponseHeader, request any) (proto.Message, error) {
	switch r := request.(type) {
	case *pb.AuthStatusRequest:
		return &pb.AuthStatusResponse{Header: header, Enabled: view.Enabled(), AuthRevision: view.Revision()}, nil
	case *pb.AuthUserListRequest:
		return &pb.AuthUserListResponse{Header: header, Users: view.UserNames()}, nil
	case *pb.AuthRoleListRequest:
		return &pb.AuthRoleListResponse{Header: header, Roles: view.RoleNames()}, nil
	case *pb.AuthUserGetRequest:
		if view.User(r.Name) == nil {
			return nil, rpctypes.ErrGRPCUserNotFound
		}
		return &pb.AuthUserGetResponse{Header: header, Roles: view.User(r.Name).Roles}, nil
	case *pb.AuthRoleGetRequest:
		if view.Role(r.Role) == nil {
			return nil, rpctypes.ErrGRPCRoleNotFound
		}
		return &pb.AuthRoleGetResponse{Header: header, Perm: view.Role(r.Role).KeyPermission}, nil
	}
	return nil, nil
}
