package users

import (
	"context"
	"fmt"

	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Differences words the changes that would give an open source this cluster's users and
// roles. It cannot compare passwords.
func Differences(ctx context.Context, c *local.Cluster, m Source) (lines []string, err error) {
	ours, err := exported(c)
	if err != nil {
		return nil, err
	}
	theirs, err := closing.List(ctx, m)
	if err != nil {
		return nil, err
	}
	for _, change := range closing.Changes(theirs, ours) {
		if line := describe(change); line != "" {
			lines = append(lines, line)
		}
	}
	return lines, nil
}

// describe uses the words of etcdctl.
func describe(c *recordpb.AuthCommand) string {
	switch op := c.GetOp().(type) {
	case *recordpb.AuthCommand_Enable:
		return "auth enable"
	case *recordpb.AuthCommand_Disable:
		return "auth disable"
	case *recordpb.AuthCommand_UserAdd:
		return fmt.Sprintf("user add %q", op.UserAdd.Name)
	case *recordpb.AuthCommand_UserDelete:
		return fmt.Sprintf("user delete %q", op.UserDelete.Name)
	case *recordpb.AuthCommand_UserGrantRole:
		return fmt.Sprintf("user grant-role %q %q", op.UserGrantRole.User, op.UserGrantRole.Role)
	case *recordpb.AuthCommand_UserRevokeRole:
		return fmt.Sprintf("user revoke-role %q %q", op.UserRevokeRole.Name, op.UserRevokeRole.Role)
	case *recordpb.AuthCommand_RoleAdd:
		return fmt.Sprintf("role add %q", op.RoleAdd.Name)
	case *recordpb.AuthCommand_RoleDelete:
		return fmt.Sprintf("role delete %q", op.RoleDelete.Role)
	case *recordpb.AuthCommand_RoleGrantPermission:
		p := op.RoleGrantPermission.Perm
		return fmt.Sprintf("role grant-permission %q %s %q %q", op.RoleGrantPermission.Name, p.PermType, p.Key, p.RangeEnd)
	case *recordpb.AuthCommand_RoleRevokePermission:
		r := op.RoleRevokePermission
		return fmt.Sprintf("role revoke-permission %q %q %q", r.Role, r.Key, r.RangeEnd)
	default:
		return ""
	}
}
