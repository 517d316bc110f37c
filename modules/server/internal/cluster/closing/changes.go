package closing

import (
	"bytes"
	"encoding/base64"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

type command = recordpb.AuthCommand

// Changes returns the fewest commands that turn from into to. Rights are taken away
// before any is given, so nobody has on the way what neither state allows.
//
// It compares hashes only where to has one, and whether a user may have a password
// only where both states have its Options. It does not compare the permissions of the
// root role, which etcd neither uses nor shows. If auth is on in both states it
// deletes neither the root user nor the root role, since etcd refuses that.
func Changes(from, to auth.State) []*recordpb.AuthCommand {
	before, after := directoryOf(from), directoryOf(to)
	told := map[string]bool{}
	for _, u := range to.Users {
		told[string(u.GetName())] = u.GetOptions() != nil
	}
	for _, u := range from.Users {
		name := string(u.GetName())
		if a := before.Users[name]; u.GetOptions() != nil && told[name] && a.NoPassword != after.Users[name].NoPassword {
			a.stale = true
			before.Users[name] = a
		}
	}
	return changes(before, after)
}

// changes returns commands of one kind next to each other, and those may be sent in
// any order.
func changes(from, to directory) []*command {
	var deleteUsers, deleteRoles, revokeRoles, revokePerms, passwords, addRoles, grantPerms, addUsers, grantRoles []*command
	fixed := func(name string) bool { return name == auth.Root && from.Enabled && to.Enabled }
	deleted := func(role string) bool { return from.hasRole(role) && !to.hasRole(role) && !fixed(role) }

	for _, name := range names(from.Roles) {
		if deleted(name) {
			deleteRoles = append(deleteRoles, roleDelete(name))
		}
	}
	for _, name := range names(to.Roles) {
		if !from.hasRole(name) {
			addRoles = append(addRoles, roleAdd(name))
		} else if name == auth.Root {
			continue
		}
		revoke, grant := permissionChanges(name, from.Roles[name], to.Roles[name])
		revokePerms, grantPerms = append(revokePerms, revoke...), append(grantPerms, grant...)
	}

	kept := func(name string) bool {
		return from.hasUser(name) && (fixed(name) || to.hasUser(name) && (!from.Users[name].stale || to.Users[name].stale))
	}
	for _, name := range names(from.Users) {
		if !kept(name) {
			deleteUsers = append(deleteUsers, userDelete(name))
		}
	}
	for _, name := range names(to.Users) {
		var have account
		want := to.Users[name]
		if !kept(name) {
			addUsers = append(addUsers, userAdd(name, want))
		} else if have = from.Users[name].without(deleted); want.Hash != nil && (have.Hash == nil || !bytes.Equal(have.Hash, want.Hash)) {
			passwords = append(passwords, setHash(name, want.Hash))
		}
		for _, role := range have.Roles {
			if !want.has(role) {
				revokeRoles = append(revokeRoles, revokeRole(name, role))
			}
		}
		for _, role := range want.Roles {
			if !have.has(role) && (role == auth.Root || to.hasRole(role)) {
				grantRoles = append(grantRoles, grantRole(name, role))
			}
		}
	}

	var disable, enable []*command
	if from.Enabled && !to.Enabled {
		disable = []*command{{Op: &recordpb.AuthCommand_Disable{Disable: new(pb.AuthDisableRequest)}}}
	} else if to.Enabled && !from.Enabled {
		enable = []*command{{Op: &recordpb.AuthCommand_Enable{Enable: new(pb.AuthEnableRequest)}}}
	}
	return slices.Concat(disable, deleteUsers, deleteRoles, revokeRoles, revokePerms, passwords, addRoles, grantPerms, addUsers, grantRoles, enable)
}

type keyRange struct{ key, end string }

// rights is what a role may do to one range.
type rights struct{ read, write bool }

func (r rights) permission(at keyRange) permission {
	p := permission{Type: authpb.Permission_READWRITE, Key: []byte(at.key), End: []byte(at.end)}
	if !r.write {
		p.Type = authpb.Permission_READ
	} else if !r.read {
		p.Type = authpb.Permission_WRITE
	}
	return p
}

// rightsOf sums up a role's permissions, since etcd can hold several for one range.
// It returns the ranges in the order of the permissions.
func rightsOf(perms []permission) (sum map[keyRange]rights, order []keyRange) {
	sum = map[keyRange]rights{}
	for _, p := range perms {
		at := keyRange{string(p.Key), string(p.End)}
		r, seen := sum[at]
		r.read = r.read || p.Type == authpb.Permission_READ || p.Type == authpb.Permission_READWRITE
		r.write = r.write || p.Type == authpb.Permission_WRITE || p.Type == authpb.Permission_READWRITE
		if r == (rights{}) {
			continue // etcd stores a type that it does not know, and allows nothing by it
		}
		if sum[at] = r; !seen {
			order = append(order, at)
		}
	}
	return sum, order
}

func permissionChanges(role string, from, to []permission) (revoke, grant []*command) {
	have, haveOrder := rightsOf(from)
	want, wantOrder := rightsOf(to)
	// A grant replaces only the first permission that starts at its key, and is
	// otherwise added beside the one that it was meant to replace.
	starts := map[string]int{}
	for _, p := range slices.Concat(from, to) {
		starts[string(p.Key)]++
	}
	for _, at := range haveOrder {
		if r, stays := want[at]; !stays || r != have[at] && starts[at.key] > 2 {
			revoke = append(revoke, &command{Op: &recordpb.AuthCommand_RoleRevokePermission{
				RoleRevokePermission: &pb.AuthRoleRevokePermissionRequest{Role: role, Key: []byte(at.key), RangeEnd: []byte(at.end)},
			}})
		}
	}
	for _, at := range wantOrder {
		if want[at] != have[at] {
			grant = append(grant, grantPermission(role, want[at].permission(at)))
		}
	}
	return revoke, grant
}

func userAdd(name string, a account) *command {
	add := &pb.AuthUserAddRequest{Name: name, Options: &authpb.UserAddOptions{NoPassword: a.NoPassword}}
	if !a.NoPassword {
		add.HashedPassword = base64.StdEncoding.EncodeToString(a.Hash)
	}
	return &command{Op: &recordpb.AuthCommand_UserAdd{UserAdd: add}}
}

func userDelete(name string) *command {
	return &command{Op: &recordpb.AuthCommand_UserDelete{UserDelete: &pb.AuthUserDeleteRequest{Name: name}}}
}

func setHash(name string, hash []byte) *command {
	return &command{Op: &recordpb.AuthCommand_UserChangePassword{
		UserChangePassword: &pb.AuthUserChangePasswordRequest{Name: name, HashedPassword: base64.StdEncoding.EncodeToString(hash)},
	}}
}

func grantRole(user, role string) *command {
	return &command{Op: &recordpb.AuthCommand_UserGrantRole{UserGrantRole: &pb.AuthUserGrantRoleRequest{User: user, Role: role}}}
}

func revokeRole(user, role string) *command {
	return &command{Op: &recordpb.AuthCommand_UserRevokeRole{UserRevokeRole: &pb.AuthUserRevokeRoleRequest{Name: user, Role: role}}}
}

func roleAdd(name string) *command {
	return &command{Op: &recordpb.AuthCommand_RoleAdd{RoleAdd: &pb.AuthRoleAddRequest{Name: name}}}
}

func roleDelete(name string) *command {
	return &command{Op: &recordpb.AuthCommand_RoleDelete{RoleDelete: &pb.AuthRoleDeleteRequest{Role: name}}}
}

func grantPermission(role string, p permission) *command {
	return &command{Op: &recordpb.AuthCommand_RoleGrantPermission{
		RoleGrantPermission: &pb.AuthRoleGrantPermissionRequest{Name: role, Perm: p.proto()},
	}}
}
