package closing

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"golang.org/x/crypto/bcrypt"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

var (
	// ErrChanged says that the source's users are not those that Rung has copied.
	ErrChanged = errors.New("the source's users or roles were changed while it was being closed")
	// ErrOtherMove says that the source is not this cluster's to close.
	ErrOtherMove = errors.New("another move has closed the source")
	// ErrTooLarge says that the users and roles do not fit in a record. Close has then
	// changed nothing.
	ErrTooLarge = errors.New("the source cannot hold the record that opens it again")
)

// Closing is what a closed source is a function of.
type Closing struct {
	// ClusterID is Rung's.
	ClusterID uint64
	// Key is the password of User, of at most 72 bytes.
	Key string
	// Users is Rung's own state, with hashes.
	Users auth.State
	// Final says that the way back has been given up.
	Final bool
}

// Close brings the source to the closed state for c, from any state. If it is in that
// state already, Close makes four requests and changes nothing.
//
// Closing overwrites passwords, which the API cannot read. With untouched, a source
// on which no Close has got as far as its last step must therefore be at the auth
// revision c.Users.Revision, and nobody else may raise that. Otherwise Close returns
// ErrChanged, and Open keeps what the others have changed.
func Close(ctx context.Context, conn grpc.ClientConnInterface, c Closing, untouched bool) error {
	for range maxTries {
		s, err := read(ctx, conn)
		if err != nil {
			return err
		}
		if err := s.checkOwner(c.ClusterID, c.Key); err != nil {
			return err
		}
		careful := untouched && (s.record == nil || s.record.Stage < lockedAll)
		if careful && (s.revision != c.Users.Revision || s.Enabled != c.Users.Enabled) {
			return ErrChanged
		}
		if err := s.close(ctx, c, careful); careful || !errors.Is(err, ErrChanged) {
			return err
		}
	}
	return errBusy
}

func (s *source) close(ctx context.Context, c Closing, careful bool) error {
	r, err := s.nextRecord(c)
	if err != nil {
		return err
	}
	if old := s.record; s.sealed() && old.ClusterID == r.ClusterID && old.Final == r.Final && bytes.Equal(old.KeyHash, r.KeyHash) && sameUsers(old.Rung, r.Rung) {
		return nil
	}
	if !careful {
		r.Stage = lockedAll
	}
	encoded, err := r.encode()
	if err != nil {
		return err
	}
	want := r.closed()
	advance := func(to stage) error {
		if !careful {
			return nil
		}
		if err := s.undisturbed(ctx); err != nil {
			return err
		}
		return s.mark(ctx, stageMark, uint64(to))
	}

	if !s.hasUser(rescue) {
		if err := s.change(ctx, func(next *directory) { next.Users[rescue] = account{Hash: r.RescueHash} }); err != nil {
			return err
		}
	}
	if err := s.write(ctx, r, encoded); err != nil {
		return err
	}
	if err := s.makeWaysIn(ctx, want); err != nil {
		return err
	}

	// Once the admins are locked and auth is on, nobody else can change a user.
	if err := advance(lockedAdmins); err != nil {
		return err
	}
	s.doubt(r.Stale)
	err = s.change(ctx, func(next *directory) {
		next.takeUsers(want, func(name string) bool { return !Reserved(name) && (s.isAdmin(name) || r.Rung.isAdmin(name)) })
		next.Enabled = true
	})
	if err != nil {
		return err
	}
	if err := advance(lockedAll); err != nil {
		return err
	}
	if err := s.change(ctx, func(next *directory) { *next = want }); err != nil {
		return err
	}
	if err := s.undisturbed(ctx); err != nil {
		return err
	}
	return s.mark(ctx, sealMark, s.revision+1)
}

// makeWaysIn gives access to Rung and the present admins before it shuts out the former
// admins. It stores the new secret last, so that they cannot read it.
func (s *source) makeWaysIn(ctx context.Context, want directory) error {
	enter := func(next *directory) {
		next.takeUsers(want, func(name string) bool { return Reserved(name) && name != rescue && want.hasUser(name) })
	}
	setRescue := func(next *directory) { next.Users[rescue] = want.Users[rescue] }
	if !want.hasRole(rescue) {
		return s.change(ctx, enter, setRescue)
	}
	return s.change(ctx, enter,
		func(next *directory) {
			next.Roles[rescue] = s.Roles[rescue]
			for name, a := range want.Users {
				if !a.has(rescue) {
					continue
				}
				if have, ok := s.Users[name]; ok {
					a = have.with(rescue)
				}
				next.Users[name] = a
			}
		},
		func(next *directory) {
			next.takeUsers(want, func(name string) bool { return strings.HasPrefix(name, standInPrefix) })
			for name, a := range s.Users {
				if a.has(rescue) && !want.Users[name].has(rescue) {
					next.Users[name] = a.without(func(role string) bool { return role == rescue })
				}
			}
		},
		// The former secret stays readable for as long as it is the password.
		func(next *directory) { next.Roles[rescue] = slices.Concat(s.Roles[rescue], want.Roles[rescue]) },
		setRescue)
}

// nextRecord returns the record for c, with as much of the present one as still holds.
func (s *source) nextRecord(c Closing) (r *record, err error) {
	r = &record{ClusterID: c.ClusterID, Final: c.Final, Rung: directoryOf(c.Users).own(), Secret: RescuePassword}
	if c.Key == "" {
		return nil, errors.New("the source cannot be closed with an empty key")
	}
	old := s.record
	if old == nil {
		old = new(record)
	}
	if r.Rung.Enabled {
		// Whoever has lost the root role, or had a password that was changed, may know the secret.
		if r.Secret = old.Secret; !old.Rung.Enabled || !maps.Equal(adminHashes(old.Rung), adminHashes(r.Rung)) {
			r.Secret = newSecret()
		}
	}
	if r.KeyHash, err = hashOf(c.Key, old.KeyHash); err != nil {
		return nil, err
	}
	if r.RescueHash, err = hashOf(r.Secret, old.RescueHash); err != nil {
		return nil, err
	}

	if r.Stage = old.Stage; r.Stage > lockedNobody {
		for _, name := range names(s.Users) {
			isRoot := name == auth.Root
			differs := old.Rung.Users[name].NoPassword != r.Rung.Users[name].NoPassword
			unknown := !old.Rung.hasUser(name) && !isRoot || slices.Contains(old.Stale, name) && (isRoot || old.seal == 0)
			if (differs || unknown) && (isRoot || r.Rung.hasUser(name)) {
				r.Stale = append(r.Stale, name)
			}
		}
	}
	r.Behind = len(r.Stale) > 0 || len(changes(outline(s.own()), outline(r.Rung))) > 0
	return r, nil
}

// hashOf hashes a password, or returns former if that is already its hash. It uses the
// lowest cost, because the passwords are random or public.
func hashOf(password string, former []byte) ([]byte, error) {
	if cost, err := bcrypt.Cost(former); err == nil && cost == bcrypt.MinCost && bcrypt.CompareHashAndPassword(former, []byte(password)) == nil {
		return former, nil
	}
	return bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
}

func adminHashes(d directory) map[string]string {
	hashes := map[string]string{}
	for name, a := range d.Users {
		if a.has(auth.Root) {
			hashes[name] = string(a.Hash)
		}
	}
	return hashes
}

// outline returns what a closing leaves as it is: the roles, and the users' names.
func outline(d directory) directory {
	o := directory{Enabled: true, Users: map[string]account{auth.Root: {}}, Roles: d.Roles}
	for name := range d.Users {
		o.Users[name] = account{}
	}
	return o
}

func sameUsers(a, b directory) bool {
	return len(changes(a, b)) == 0 && len(changes(b, a)) == 0 &&
		maps.EqualFunc(a.Users, b.Users, func(x, y account) bool { return x.NoPassword == y.NoPassword })
}
