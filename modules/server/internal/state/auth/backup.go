package auth

import (
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// State is the auth state as a backup holds it, in etcd's terms. It has no
// token and no secret: a restored cluster makes a secret at its first login.
type State struct {
	Enabled  bool
	Revision uint64
	Users    []*authpb.User
	Roles    []*authpb.Role
}

// Export reads the stored state, with users and roles in order of name.
func Export(r backend.Reader) (State, error) {
	st, _, err := readRows(r)
	if err != nil {
		return State{}, err
	}
	exported := State{Enabled: st.enabled, Revision: st.revision}
	for _, name := range st.UserNames() {
		exported.Users = append(exported.Users, st.users[name].export())
	}
	for _, name := range st.RoleNames() {
		exported.Roles = append(exported.Roles, st.roles[name])
	}
	return exported, nil
}

func (u *user) export() *authpb.User {
	return &authpb.User{Name: []byte(u.Name), Password: u.PasswordHash, Roles: u.Roles, Options: &authpb.UserAddOptions{NoPassword: u.NoPassword}}
}

// Import writes a backup's state into an empty table. Equal states give equal
// rows.
func Import(b backend.Batch, from State) error {
	settings := &View{enabled: from.Enabled, revision: max(from.Revision, firstRevision)}
	for _, u := range from.Users {
		err := putUser(b, &recordpb.AuthUser{
			Name:         string(u.GetName()),
			PasswordHash: u.GetPassword(),
			NoPassword:   u.GetOptions().GetNoPassword(),
			Roles:        slices.Sorted(slices.Values(u.GetRoles())),
			// A backup does not say when the password was set, so no earlier
			// login can be trusted.
			PasswordRevision: settings.revision,
		})
		if err != nil {
			return fmt.Errorf("import user %q: %w", u.GetName(), err)
		}
	}
	for _, role := range from.Roles {
		if err := putRole(b, &authpb.Role{Name: role.GetName(), KeyPermission: role.GetKeyPermission()}); err != nil {
			return fmt.Errorf("import role %q: %w", role.GetName(), err)
		}
	}
	return putSettings(b, settings)
}
