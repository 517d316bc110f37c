package auth

import (
	"bytes"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
)

// Difference leads from one [State] to another.
type Difference struct {
	// State has the new settings, and only the users and roles that are new or changed.
	State
	DeletedUsers, DeletedRoles []string
}

// DifferenceFrom returns what has changed since an earlier view, or nil if a backup holds none of it.
func (st *View) DifferenceFrom(old *View) *Difference {
	d := &Difference{State: State{Enabled: st.enabled, Revision: st.revision}}
	for name, u := range st.users {
		if before := old.users[name]; before == nil || before.AuthUser != u.AuthUser && !proto.Equal(before.export(), u.export()) {
			d.Users = append(d.Users, u.export())
		}
	}
	for name, role := range st.roles {
		if before := old.roles[name]; before != role && !proto.Equal(before, role) {
			d.Roles = append(d.Roles, role)
		}
	}
	d.DeletedUsers, d.DeletedRoles = missing(old.users, st.users), missing(old.roles, st.roles)
	if st.enabled == old.enabled && st.revision == old.revision && len(d.Users)+len(d.Roles)+len(d.DeletedUsers)+len(d.DeletedRoles) == 0 {
		return nil
	}
	return d
}

func missing[V any](before, now map[string]*V) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(before)), func(name string) bool { return now[name] != nil })
}

// Apply changes s, whose users and roles stay in order of name.
func (s *State) Apply(d *Difference) {
	s.Enabled, s.Revision = d.Enabled, d.Revision
	s.Users, s.Roles = update(s.Users, d.Users, d.DeletedUsers), update(s.Roles, d.Roles, d.DeletedRoles)
}

func update[M interface{ GetName() []byte }](sorted, changed []M, deleted []string) []M {
	find := func(name []byte) (int, bool) {
		return slices.BinarySearchFunc(sorted, name, func(m M, name []byte) int { return bytes.Compare(m.GetName(), name) })
	}
	for _, name := range deleted {
		if i, found := find([]byte(name)); found {
			sorted = slices.Delete(sorted, i, i+1)
		}
	}
	for _, m := range changed {
		if i, found := find(m.GetName()); found {
			sorted[i] = m
		} else {
			sorted = slices.Insert(sorted, i, m)
		}
	}
	return sorted
}
