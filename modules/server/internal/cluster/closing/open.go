package closing

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

// Open undoes a closing, whole or partial, and may be repeated after a failure at any
// request. Users and roles that others removed stay removed, and those that they added
// stay. It raises the auth revision to at least atLeast.
//
// It reports whether it found a record of this cluster. If it finds one of another, it
// changes nothing and returns false.
func Open(ctx context.Context, conn grpc.ClientConnInterface, clusterID uint64, key string, atLeast uint64) (found bool, err error) {
	s, err := read(ctx, conn)
	if err != nil || s.checkOwner(clusterID, key) != nil {
		return false, err
	}
	found = s.record != nil
	// On a source that is open, requests may be under way in the names of proxies.
	leftover := ofClosing
	if found {
		leftover = Reserved
	}
	if err := s.raise(ctx, atLeast); err != nil {
		return found, err
	}
	if err := s.restore(ctx); err != nil {
		return found, err
	}
	return found, s.clean(ctx, leftover)
}

// clean deletes the record, and then the users and roles that are left over.
func (s *source) clean(ctx context.Context, leftover func(name string) bool) error {
	if err := s.dropRecords(ctx); err != nil {
		return err
	}
	// The rescue user and User are deleted last, because the caller is logged in as one of
	// them, and Begun looks for them.
	return s.change(ctx,
		func(next *directory) {
			maps.DeleteFunc(next.Roles, func(name string, _ []permission) bool { return leftover(name) })
			for name, a := range s.Users {
				if next.Users[name] = a.without(leftover); leftover(name) && name != rescue && name != User {
					delete(next.Users, name)
				}
			}
		},
		func(next *directory) { delete(next.Users, rescue) },
		func(next *directory) { delete(next.Users, User) })
}

func (s *source) raise(ctx context.Context, atLeast uint64) error {
	if s.revision >= atLeast {
		return nil
	}
	if err := s.change(ctx, func(next *directory) { next.Roles[counterRole] = s.Roles[counterRole] }); err != nil {
		return err
	}
	const batch = 1024
	again := []*command{grantPermission(counterRole, permission{Key: []byte(counterRole)})}
	for s.revision < atLeast {
		if err := s.send(ctx, slices.Repeat(again, int(min(atLeast-s.revision, batch)))...); err != nil {
			return err
		}
	}
	return nil
}

// restore gives the admins their rights back last, and turns auth off after that. Until
// then nobody can make a change that a repeat would undo.
func (s *source) restore(ctx context.Context) error {
	r := s.record
	if r == nil || r.Stage == lockedNobody {
		return nil
	}
	if !r.inLine() {
		s.doubt(r.Stale)
	}
	want := s.opened(r)
	// A root that should have no password can be given an empty hash. A root that was added
	// without a password and needs one has to be added anew, which etcd allows only with
	// auth off.
	root := want.Users[auth.Root]
	renewRoot := slices.Contains(r.Stale, auth.Root) && (!want.Enabled || !root.NoPassword)

	err := s.change(ctx,
		func(next *directory) {
			next.Roles = maps.Clone(want.Roles)
			if s.hasRole(auth.Root) {
				next.Roles[auth.Root] = nil
			}
			next.takeUsers(want, func(name string) bool { return !want.isAdmin(name) })
		},
		func(next *directory) { next.takeUsers(want, func(name string) bool { return name != auth.Root }) })
	if err != nil {
		return err
	}
	if renewRoot {
		if err := s.change(ctx, func(next *directory) { next.Enabled = false; delete(next.Users, auth.Root) }); err != nil {
			return err
		}
	}
	return s.change(ctx, func(next *directory) { *next = want })
}

// opened returns the source with a record's users given back. The ways in are still there.
func (s *source) opened(r *record) directory {
	want := s.clone()
	want.Enabled = r.Rung.Enabled
	exact := r.Stage == lockedAll && !r.inLine()
	if exact {
		maps.DeleteFunc(want.Users, func(name string, _ account) bool { return !Reserved(name) && !r.Rung.hasUser(name) })
		maps.DeleteFunc(want.Roles, func(name string, _ []permission) bool { return !Reserved(name) && name != auth.Root })
		maps.Copy(want.Roles, r.Rung.Roles)
	}
	// Close cannot delete the root user and the root role, so they go here if Rung lacks
	// them.
	if !r.Rung.hasUser(auth.Root) {
		delete(want.Users, auth.Root)
	}
	if !r.Rung.hasRole(auth.Root) && !want.Enabled && r.Stage == lockedAll {
		delete(want.Roles, auth.Root)
	}

	recorded := func(role string) bool { return role == auth.Root || r.Rung.hasRole(role) }
	for name, a := range r.Rung.Users {
		needed := name == auth.Root && (want.Enabled || slices.Contains(r.Stale, name))
		if removed := !s.hasUser(name) && !exact && !needed; removed || r.Stage < lockedAll && !r.Rung.isAdmin(name) {
			continue
		}
		if a.Hash == nil && !a.NoPassword {
			a.Hash = []byte{}
		}
		for _, role := range s.Users[name].Roles {
			if !recorded(role) {
				a = a.with(role)
			}
		}
		want.Users[name] = a
	}
	for name, a := range want.Users {
		want.Users[name] = a.without(func(role string) bool { return role != auth.Root && !want.hasRole(role) })
	}
	return want
}

// Removed returns the commands that take from Rung the users, roles and permissions
// which the record has and the closed source lacks. Someone with a certificate named
// root has removed them there.
func Removed(ctx context.Context, conn grpc.ClientConnInterface) ([]*recordpb.AuthCommand, error) {
	s, err := read(ctx, conn)
	if err != nil || s.record == nil || s.record.Stage < lockedAll || !s.record.inLine() {
		return nil, err
	}
	had := s.record.Rung
	left := had.clone()
	maps.DeleteFunc(left.Users, func(name string, _ account) bool { return name != auth.Root && !s.hasUser(name) })
	for name, perms := range had.Roles {
		switch {
		case name == auth.Root:
		case s.hasRole(name):
			left.Roles[name] = common(perms, s.Roles[name])
		default:
			delete(left.Roles, name)
		}
	}
	return changes(had, left), nil
}

// common returns the rights that both lists give, range by range.
func common(a, b []permission) (both []permission) {
	first, order := rightsOf(a)
	second, _ := rightsOf(b)
	for _, at := range order {
		if r := (rights{first[at].read && second[at].read, first[at].write && second[at].write}); r != (rights{}) {
			both = append(both, r.permission(at))
		}
	}
	return both
}
