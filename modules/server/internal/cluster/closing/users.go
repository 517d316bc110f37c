package closing

import (
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"

	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

// directory is the users and roles of a cluster, by name. Its maps are replaced
// entry by entry, and the slices in them are never modified.
type directory struct {
	Enabled bool                    `json:"enabled"`
	Users   map[string]account      `json:"users"`
	Roles   map[string][]permission `json:"roles"`
}

type account struct {
	// Hash is nil if it is not known.
	Hash       []byte   `json:"hash,omitempty"`
	NoPassword bool     `json:"noPassword,omitempty"`
	Roles      []string `json:"roles,omitempty"`
	// stale says that NoPassword may be wrong. Only adding the user anew changes that.
	stale bool
}

type permission struct {
	Type authpb.Permission_Type `json:"type"`
	Key  []byte                 `json:"key"`
	End  []byte                 `json:"end,omitempty"`
}

func (a account) has(role string) bool { return slices.Contains(a.Roles, role) }

func (a account) with(role string) account {
	if !a.has(role) {
		a.Roles = append(slices.Clip(a.Roles), role)
	}
	return a
}

func (a account) without(drop func(role string) bool) account {
	a.Roles = slices.DeleteFunc(slices.Clone(a.Roles), drop)
	return a
}

func newDirectory(enabled bool) directory {
	return directory{Enabled: enabled, Users: map[string]account{}, Roles: map[string][]permission{}}
}

func directoryOf(s auth.State) directory {
	d := newDirectory(s.Enabled)
	for _, u := range s.Users {
		a := account{NoPassword: u.GetOptions().GetNoPassword(), Roles: u.GetRoles()}
		if len(u.GetPassword()) > 0 {
			a.Hash = u.GetPassword()
		}
		d.Users[string(u.GetName())] = a
	}
	for _, r := range s.Roles {
		d.Roles[string(r.GetName())] = permissionsOf(r.GetKeyPermission())
	}
	return d
}

func permissionsOf(list []*authpb.Permission) (perms []permission) {
	for _, p := range list {
		perms = append(perms, permission{Type: p.GetPermType(), Key: p.GetKey(), End: p.GetRangeEnd()})
	}
	return perms
}

func (p permission) proto() *authpb.Permission {
	return &authpb.Permission{PermType: p.Type, Key: p.Key, RangeEnd: p.End}
}

func (d directory) clone() directory {
	c := newDirectory(d.Enabled)
	maps.Copy(c.Users, d.Users)
	maps.Copy(c.Roles, d.Roles)
	return c
}

// own returns a copy without the reserved names.
func (d directory) own() directory {
	c := d.clone()
	maps.DeleteFunc(c.Roles, func(name string, _ []permission) bool { return Reserved(name) })
	maps.DeleteFunc(c.Users, func(name string, _ account) bool { return Reserved(name) })
	for name, a := range c.Users {
		c.Users[name] = a.without(Reserved)
	}
	return c
}

func (d directory) hasUser(name string) bool { _, ok := d.Users[name]; return ok }
func (d directory) hasRole(name string) bool { _, ok := d.Roles[name]; return ok }

// isAdmin reports whether a user has the root role, or gets it when auth is turned on.
func (d directory) isAdmin(name string) bool {
	return name == auth.Root || d.Users[name].has(auth.Root)
}

// takeUsers makes the users that pick chooses those of another directory.
func (d directory) takeUsers(from directory, pick func(name string) bool) {
	maps.DeleteFunc(d.Users, func(name string, _ account) bool { return pick(name) })
	for name, a := range from.Users {
		if pick(name) {
			d.Users[name] = a
		}
	}
}

func names[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
