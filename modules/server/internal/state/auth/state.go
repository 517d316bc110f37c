package auth

import (
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// root names both the user that must exist while auth is on, and the role that
// may do anything.
const root = "root"

// firstRevision is the auth revision of a new cluster, as in etcd.
const firstRevision = 1

// state is the users and roles at one moment. Once published, neither it nor
// anything that it points to is modified.
type state struct {
	enabled  bool
	revision uint64
	secret   []byte
	users    map[string]*user
	roles    map[string]*authpb.Role
}

func emptyState() *state {
	return &state{revision: firstRevision, users: map[string]*user{}, roles: map[string]*authpb.Role{}}
}

// user is a stored user with the sum of its roles.
type user struct {
	*recordpb.AuthUser
	isRoot             bool
	readable, writable keySet
}

func (u *user) hasRole(name string) bool { return slices.Contains(u.Roles, name) }

// resolve sums up a user's roles.
func (st *state) resolve(stored *recordpb.AuthUser) *user {
	var readable, writable []span
	for _, name := range stored.Roles {
		for _, perm := range st.roles[name].GetKeyPermission() {
			keys, kind := spanOf(perm.Key, perm.RangeEnd), perm.PermType
			if kind == authpb.Permission_READ || kind == authpb.Permission_READWRITE {
				readable = append(readable, keys)
			}
			if kind == authpb.Permission_WRITE || kind == authpb.Permission_READWRITE {
				writable = append(writable, keys)
			}
		}
	}
	u := &user{AuthUser: stored, readable: newKeySet(readable), writable: newKeySet(writable)}
	u.isRoot = u.hasRole(root)
	return u
}

// loginHolds reports whether a caller's user still exists, with the password
// that it logged in with.
func (st *state) loginHolds(caller *recordpb.Caller) bool {
	u := st.users[caller.User]
	return u != nil && u.PasswordRevision <= caller.Revision
}
