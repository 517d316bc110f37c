package auth

import (
	"context"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Root names both the user that must exist while auth is on, and the role that
// may do anything.
const Root = "root"

// firstRevision is the auth revision of a new cluster, as in etcd.
const firstRevision = 1

// View is the users and roles at one moment. Once published, neither it nor
// anything that it points to is modified.
type View struct {
	enabled  bool
	revision uint64
	secret   []byte
	users    map[string]*user
	roles    map[string]*authpb.Role
	// bytes is what the users and roles count towards the quota.
	bytes int64

	current context.Context
	retire  context.CancelFunc
}

func emptyView() *View {
	return &View{revision: firstRevision, users: map[string]*user{}, roles: map[string]*authpb.Role{}}
}

// sealed returns a copy that is ready to be published.
func (st *View) sealed() *View {
	next := *st
	next.current, next.retire = context.WithCancel(context.Background())
	return &next
}

// user is a stored user with the sum of its roles.
type user struct {
	*recordpb.AuthUser
	isRoot             bool
	readable, writable keySet
}

func (u *user) hasRole(name string) bool { return slices.Contains(u.Roles, name) }

// resolve sums up a user's roles.
func (st *View) resolve(stored *recordpb.AuthUser) *user {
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
	u.isRoot = u.hasRole(Root)
	return u
}

// LoginHolds reports whether a caller's user still exists, with the password
// that it logged in with.
func (st *View) LoginHolds(caller *recordpb.Caller) bool {
	u := st.users[caller.User]
	return u != nil && u.PasswordRevision <= caller.Revision
}

// Current returns a context that ends when the store has published a later view.
func (st *View) Current() context.Context { return st.current }

// Enabled reports whether clients must authenticate.
func (st *View) Enabled() bool { return st.enabled }

// Revision counts the changes to users and roles.
func (st *View) Revision() uint64 { return st.revision }

// Secret returns the key that signs simple tokens. It is empty until the first
// login.
func (st *View) Secret() []byte { return st.secret }

// User returns nil if there is no such user.
func (st *View) User(name string) *recordpb.AuthUser {
	if u := st.users[name]; u != nil {
		return u.AuthUser
	}
	return nil
}

// Role returns nil if there is no such role.
func (st *View) Role(name string) *authpb.Role { return st.roles[name] }

// UserNames returns every user's name, in order.
func (st *View) UserNames() []string { return slices.Sorted(maps.Keys(st.users)) }

// RoleNames returns every role's name, in order.
func (st *View) RoleNames() []string { return slices.Sorted(maps.Keys(st.roles)) }
