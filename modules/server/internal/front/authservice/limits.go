package authservice

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
)

// checkFitsBackup refuses a command that would make every later backup fail.
// Apply cannot make this check, since earlier releases accept such commands.
func checkFitsBackup(st *auth.View, cmd *recordpb.AuthCommand) error {
	check := func(what string, size, limit int) error {
		if size <= limit {
			return nil
		}
		return status.Errorf(codes.InvalidArgument, "rung: %s would have %d bytes, and the limit for a backup is %d", what, size, limit)
	}
	switch op := cmd.GetOp().(type) {
	case *recordpb.AuthCommand_UserAdd:
		return check("the user's name", len(op.UserAdd.GetName()), backup.MaxNameBytes)
	case *recordpb.AuthCommand_RoleAdd:
		return check("the role's name", len(op.RoleAdd.GetName()), backup.MaxNameBytes)
	case *recordpb.AuthCommand_UserGrantRole:
		return check("the user with its roles", proto.Size(st.User(op.UserGrantRole.GetUser()))+proto.Size(cmd), backup.MaxGrantBytes)
	case *recordpb.AuthCommand_RoleGrantPermission:
		return check("the role with its permissions", proto.Size(st.Role(op.RoleGrantPermission.GetName()))+proto.Size(cmd), backup.MaxGrantBytes)
	}
	return nil
}
