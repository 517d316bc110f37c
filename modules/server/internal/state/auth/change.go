package auth

import (
	"bytes"
	"encoding/base64"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// ErrNoPassword is what etcd answers, with no code of its own, to a password
// that it cannot use.
var ErrNoPassword = status.Error(codes.Unknown, "auth: authentication failed, password was given for no password user")

// change builds the next state and writes its rows. Each method refuses before
// it writes, and raises the revision exactly where etcd does.
type change struct {
	View
	batch backend.Batch
}

func (c *change) administer(cmd *recordpb.AuthCommand) error {
	switch op := cmd.GetOp().(type) {
	case *recordpb.AuthCommand_Enable:
		return c.enable()
	case *recordpb.AuthCommand_Disable:
		c.disable()
		return nil
	case *recordpb.AuthCommand_UserAdd:
		return c.addUser(op.UserAdd)
	case *recordpb.AuthCommand_UserDelete:
		return c.deleteUser(op.UserDelete.GetName())
	case *recordpb.AuthCommand_UserChangePassword:
		return c.changePassword(op.UserChangePassword.GetName(), op.UserChangePassword.GetHashedPassword())
	case *recordpb.AuthCommand_UserGrantRole:
		return c.grantRole(op.UserGrantRole.GetUser(), op.UserGrantRole.GetRole())
	case *recordpb.AuthCommand_UserRevokeRole:
		return c.revokeRole(op.UserRevokeRole.GetName(), op.UserRevokeRole.GetRole())
	case *recordpb.AuthCommand_RoleAdd:
		return c.addRole(op.RoleAdd.GetName())
	case *recordpb.AuthCommand_RoleDelete:
		return c.deleteRole(op.RoleDelete.GetRole())
	case *recordpb.AuthCommand_RoleGrantPermission:
		return c.grantPermission(op.RoleGrantPermission.GetName(), op.RoleGrantPermission.GetPerm())
	case *recordpb.AuthCommand_RoleRevokePermission:
		return c.revokePermission(op.RoleRevokePermission)
	default:
		return errEmptyCommand
	}
}

func (c *change) enable() error {
	switch u := c.users[Root]; {
	case u == nil:
		return rpctypes.ErrGRPCRootUserNotExist
	case !u.isRoot:
		return rpctypes.ErrGRPCRootRoleNotExist
	}
	c.enabled = true
	return nil
}

// disable also drops the secret, which ends every simple token.
func (c *change) disable() {
	if c.enabled {
		c.enabled, c.secret = false, nil
		c.revision++
	}
}

func (c *change) addUser(req *etcdserverpb.AuthUserAddRequest) error {
	switch {
	case req.GetName() == "":
		return rpctypes.ErrGRPCUserEmpty
	case c.users[req.Name] != nil:
		return rpctypes.ErrGRPCUserAlreadyExist
	}
	return c.setPassword(&recordpb.AuthUser{Name: req.Name, NoPassword: req.Options.GetNoPassword()}, req.HashedPassword)
}

func (c *change) deleteUser(name string) error {
	switch {
	case c.enabled && name == Root:
		return rpctypes.ErrGRPCInvalidAuthMgmt
	case c.users[name] == nil:
		return rpctypes.ErrGRPCUserNotFound
	}
	c.revision++
	c.setUser(name, nil)
	return c.batch.Delete(tables.Auth, nameKey(userKind, name))
}

func (c *change) changePassword(name, encodedHash string) error {
	u := c.users[name]
	if u == nil {
		return rpctypes.ErrGRPCUserNotFound
	}
	return c.setPassword(proto.CloneOf(u.AuthUser), encodedHash)
}

func (c *change) setPassword(u *recordpb.AuthUser, encodedHash string) error {
	if !u.NoPassword {
		hash, err := base64.StdEncoding.DecodeString(encodedHash)
		if err != nil {
			return ErrNoPassword
		}
		u.PasswordHash = hash
	}
	c.revision++
	u.PasswordRevision = c.revision
	return c.storeUser(u)
}

func (c *change) grantRole(name, role string) error {
	u := c.users[name]
	switch {
	case u == nil:
		return rpctypes.ErrGRPCUserNotFound
	case role != Root && c.roles[role] == nil:
		return rpctypes.ErrGRPCRoleNotFound
	case u.hasRole(role):
		return nil
	}
	c.revision++
	granted := proto.CloneOf(u.AuthUser)
	granted.Roles = append(granted.Roles, role)
	slices.Sort(granted.Roles)
	return c.storeUser(granted)
}

func (c *change) revokeRole(name, role string) error {
	u := c.users[name]
	switch {
	case c.enabled && name == Root && role == Root:
		return rpctypes.ErrGRPCInvalidAuthMgmt
	case u == nil:
		return rpctypes.ErrGRPCUserNotFound
	case !u.hasRole(role):
		return rpctypes.ErrGRPCRoleNotGranted
	}
	c.revision++
	return c.storeUser(withoutRole(u, role))
}

func (c *change) addRole(name string) error {
	switch {
	case name == "":
		return rpctypes.ErrGRPCRoleEmpty
	case c.roles[name] != nil:
		return rpctypes.ErrGRPCRoleAlreadyExist
	}
	return c.storeRole(name, nil)
}

func (c *change) deleteRole(name string) error {
	switch {
	case c.enabled && name == Root:
		return rpctypes.ErrGRPCInvalidAuthMgmt
	case c.roles[name] == nil:
		return rpctypes.ErrGRPCRoleNotFound
	}
	c.revision++
	c.setRole(name, nil)
	for _, holder := range slices.Sorted(maps.Keys(c.users)) {
		if u := c.users[holder]; u.hasRole(name) {
			if err := c.storeUser(withoutRole(u, name)); err != nil {
				return err
			}
		}
	}
	return c.batch.Delete(tables.Auth, nameKey(roleKind, name))
}

func (c *change) grantPermission(name string, perm *authpb.Permission) error {
	switch {
	case perm == nil:
		return rpctypes.ErrGRPCPermissionNotGiven
	case !validRange(perm.Key, perm.RangeEnd):
		return rpctypes.ErrGRPCInvalidAuthMgmt
	case c.roles[name] == nil:
		return rpctypes.ErrGRPCRoleNotFound
	}
	granted := &authpb.Permission{PermType: perm.PermType, Key: perm.Key, RangeEnd: perm.RangeEnd}
	byKey := func(a, b *authpb.Permission) int { return bytes.Compare(a.Key, b.Key) }

	// As in etcd, only the first permission that starts at the key is replaced.
	perms := slices.Clone(c.roles[name].KeyPermission)
	if i, found := slices.BinarySearchFunc(perms, granted, byKey); found && bytes.Equal(perms[i].RangeEnd, granted.RangeEnd) {
		perms[i] = granted
	} else {
		perms = append(perms, granted)
		slices.SortStableFunc(perms, byKey)
	}
	return c.storeRole(name, perms)
}

func (c *change) revokePermission(req *etcdserverpb.AuthRoleRevokePermissionRequest) error {
	role := c.roles[req.GetRole()]
	if role == nil {
		return rpctypes.ErrGRPCRoleNotFound
	}
	kept := slices.DeleteFunc(slices.Clone(role.KeyPermission), func(perm *authpb.Permission) bool {
		return bytes.Equal(perm.Key, req.Key) && bytes.Equal(perm.RangeEnd, req.RangeEnd)
	})
	if len(kept) == len(role.KeyPermission) {
		return rpctypes.ErrGRPCPermissionNotGranted
	}
	return c.storeRole(req.Role, kept)
}

func (c *change) storeUser(u *recordpb.AuthUser) error {
	c.setUser(u.Name, c.resolve(u))
	return putUser(c.batch, u)
}

func (c *change) storeRole(name string, perms []*authpb.Permission) error {
	c.revision++
	role := &authpb.Role{Name: []byte(name), KeyPermission: perms}
	c.setRole(name, role)
	for holder, u := range c.users {
		if u.hasRole(name) {
			c.setUser(holder, c.resolve(u.AuthUser))
		}
	}
	return putRole(c.batch, role)
}

func withoutRole(u *user, role string) *recordpb.AuthUser {
	revoked := proto.CloneOf(u.AuthUser)
	revoked.Roles = slices.DeleteFunc(revoked.Roles, func(held string) bool { return held == role })
	return revoked
}

func validRange(key, rangeEnd []byte) bool {
	return len(key) > 0 && (len(rangeEnd) == 0 || unbounded(rangeEnd) || bytes.Compare(key, rangeEnd) < 0)
}
