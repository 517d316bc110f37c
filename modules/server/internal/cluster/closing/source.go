package closing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

// maxTries bounds how often work starts over because someone else changed a user.
const maxTries = 5

var errBusy = errors.New("the source's users and roles keep changing; try again when they have stopped")

// List reads the users and roles at one auth revision, in order of name and without
// the reserved ones. etcd's API shows neither hashes nor Options, nor the permissions
// of the root role.
func List(ctx context.Context, conn grpc.ClientConnInterface) (auth.State, error) {
	s := &source{client: pb.NewAuthClient(conn)}
	err := s.atOneRevision(ctx, func(roles []string) error {
		return s.list(ctx, roles, func(name string) bool { return !Reserved(name) })
	})
	if err != nil {
		return auth.State{}, err
	}
	own, state := s.own(), auth.State{Enabled: s.Enabled, Revision: s.revision}
	for _, name := range names(own.Users) {
		state.Users = append(state.Users, &authpb.User{Name: []byte(name), Roles: own.Users[name].Roles})
	}
	for _, name := range names(own.Roles) {
		role := &authpb.Role{Name: []byte(name)}
		for _, p := range own.Roles[name] {
			role.KeyPermission = append(role.KeyPermission, p.proto())
		}
		state.Roles = append(state.Roles, role)
	}
	return state, nil
}

// Begun reports whether a closing by anyone is in force or under way. Close adds a
// user first, and Open deletes one last.
func Begun(ctx context.Context, conn grpc.ClientConnInterface) (bool, error) {
	reply, err := pb.NewAuthClient(conn).UserList(ctx, new(pb.AuthUserListRequest))
	return slices.ContainsFunc(reply.GetUsers(), ofClosing), err
}

// source is what is known of the source's users and roles. Its methods keep that up
// to date as they change them. After an error it must be read again.
type source struct {
	client pb.AuthClient
	// directory leaves out the roles that hold records.
	directory
	// revision is the auth revision, unless someone else has made a change.
	revision uint64
	// serials numbers the roles that hold records, whole or not, in rising order.
	serials []uint64
	// record is the latest whole one, or nil.
	record *record
}

func read(ctx context.Context, conn grpc.ClientConnInterface) (*source, error) {
	s := &source{client: pb.NewAuthClient(conn)}
	return s, s.atOneRevision(ctx, func(roles []string) error {
		if err := s.readRecord(ctx, roles); err != nil {
			return err
		}
		if s.sealed() {
			// The root role outlives Rung's, since it cannot be deleted while auth is on.
			if s.directory = s.record.closed(); slices.Contains(roles, auth.Root) {
				s.Roles[auth.Root] = nil
			}
			return nil
		}
		roles = slices.DeleteFunc(roles, func(name string) bool { _, is := serialOf(name); return is })
		return s.list(ctx, roles, func(string) bool { return true })
	})
}

// sealed reports whether nothing has changed since a Close ended.
func (s *source) sealed() bool { return s.Enabled && s.record != nil && s.record.seal == s.revision }

// atOneRevision calls look with the names of the roles, until nothing changes meanwhile.
func (s *source) atOneRevision(ctx context.Context, look func(roles []string) error) error {
	before, err := s.client.AuthStatus(ctx, new(pb.AuthStatusRequest))
	if err != nil {
		return err
	}
	for range maxTries {
		*s = source{client: s.client, directory: newDirectory(before.Enabled), revision: before.AuthRevision}
		roles, err := s.client.RoleList(ctx, new(pb.AuthRoleListRequest))
		if err != nil {
			return err
		}
		// An error may only mean that a name on a list has been deleted since.
		failure := look(roles.Roles)
		after, err := s.client.AuthStatus(ctx, new(pb.AuthStatusRequest))
		if err != nil || after.AuthRevision == before.AuthRevision && after.Enabled == before.Enabled {
			return cmp.Or(failure, err)
		}
		before = after
	}
	return errBusy
}

func (s *source) list(ctx context.Context, roles []string, wanted func(name string) bool) error {
	reply, err := s.client.UserList(ctx, new(pb.AuthUserListRequest))
	if err != nil {
		return err
	}
	unwanted := func(name string) bool { return !wanted(name) }
	users, roles := slices.DeleteFunc(reply.Users, unwanted), slices.DeleteFunc(roles, unwanted)
	accounts, perms := make([]account, len(users)), make([][]permission, len(roles))
	err = concurrently(len(users)+len(roles), func(i int) error {
		if i < len(users) {
			user, err := s.client.UserGet(ctx, &pb.AuthUserGetRequest{Name: users[i]})
			accounts[i].Roles = user.GetRoles()
			return err
		}
		if i -= len(users); roles[i] == auth.Root {
			return nil
		}
		role, err := s.client.RoleGet(ctx, &pb.AuthRoleGetRequest{Role: roles[i]})
		perms[i] = permissionsOf(role.GetPerm())
		return err
	})
	for i, name := range users {
		s.Users[name] = accounts[i]
	}
	for i, name := range roles {
		s.Roles[name] = perms[i]
	}
	return err
}

func recordRole(serial uint64) string { return recordPrefix + strconv.FormatUint(serial, 10) }

func serialOf(role string) (uint64, bool) {
	serial, err := strconv.ParseUint(strings.TrimPrefix(role, recordPrefix), 10, 63)
	return serial, err == nil && role == recordRole(serial)
}

func (s *source) readRecord(ctx context.Context, roles []string) error {
	for _, name := range roles {
		if serial, is := serialOf(name); is {
			s.serials = append(s.serials, serial)
		}
	}
	slices.Sort(s.serials)
	for _, serial := range slices.Backward(s.serials) {
		role, err := s.client.RoleGet(ctx, &pb.AuthRoleGetRequest{Role: recordRole(serial)})
		if err != nil {
			return err
		}
		if s.record, err = parseRecord(permissionsOf(role.Perm)); err != nil {
			return fmt.Errorf("the role %s on the source does not hold a record that this release can read: %w", recordRole(serial), err)
		}
		if s.record != nil {
			break
		}
	}
	return nil
}

func (s *source) send(ctx context.Context, cmds ...*command) error {
	made, err := sendAll(ctx, s.client, cmds)
	s.revision += made
	return err
}

// change makes the source what each edit in turn makes of it.
func (s *source) change(ctx context.Context, edits ...func(next *directory)) error {
	for _, edit := range edits {
		next := s.clone()
		edit(&next)
		if err := s.send(ctx, changes(s.directory, next)...); err != nil {
			return err
		}
		s.directory = next
	}
	return nil
}

// undisturbed returns ErrChanged if someone else has changed a user or role.
func (s *source) undisturbed(ctx context.Context) error {
	status, err := s.client.AuthStatus(ctx, new(pb.AuthStatusRequest))
	if err == nil && (status.AuthRevision != s.revision || status.Enabled != s.Enabled) {
		return ErrChanged
	}
	return err
}

// write replaces the record by one that is encoded as perms.
func (s *source) write(ctx context.Context, r *record, perms []permission) error {
	serial := uint64(1)
	if len(s.serials) > 0 {
		serial += slices.Max(s.serials)
	}
	if err := s.send(ctx, roleAdd(recordRole(serial))); err != nil {
		return err
	}
	for _, p := range perms {
		if err := s.send(ctx, grantPermission(recordRole(serial), p)); err != nil {
			return err
		}
	}
	if err := s.dropRecords(ctx); err != nil {
		return err
	}
	s.record, s.serials = r, []uint64{serial}
	return nil
}

// mark adds to the record that write has left.
func (s *source) mark(ctx context.Context, prefix string, n uint64) error {
	return s.send(ctx, grantPermission(recordRole(s.serials[0]), permission{Key: strconv.AppendUint([]byte(prefix), n, 10)}))
}

// dropRecords deletes the oldest first, so that none comes back into force.
func (s *source) dropRecords(ctx context.Context) error {
	for _, serial := range s.serials {
		if err := s.send(ctx, roleDelete(recordRole(serial))); err != nil {
			return err
		}
	}
	s.record, s.serials = nil, nil
	return nil
}

// doubt marks users as stale: they may differ from the record in whether they can have a
// password.
func (s *source) doubt(users []string) {
	for _, name := range users {
		if a, ok := s.Users[name]; ok && name != auth.Root {
			a.stale = true
			s.Users[name] = a
		}
	}
}
