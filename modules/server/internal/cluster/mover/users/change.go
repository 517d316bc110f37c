package users

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/crypto/bcrypt"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// ErrLater says that nothing was sent to the source, and that the call can be repeated.
var ErrLater = errors.New("the copy's users and roles cannot be changed now")

// Credentials are what --follow-user or --follow-cert give on the source. The password
// of a certificate is empty.
type Credentials struct{ User, Password string }

// Change makes a client's change on the source, and then in the copy.
func (k *Keeper) Change(ctx context.Context, m Source, follow Credentials, c *recordpb.Command) error {
	return k.whenCurrent(ctx, m, func(s move.State) error {
		view, change := k.local.Parts.Auth.View(), c.GetAuth()
		if err := view.CheckRoot(c.Caller); err != nil {
			return err
		}
		if err := follow.survive(view, change); err != nil {
			return err
		}
		// A change may take several requests, so it goes on if the client leaves.
		ctx := context.WithoutCancel(ctx)
		if err := closing.Send(ctx, m, change); source.Refused(err) {
			return ErrLater
		} else if err != nil {
			return err
		}
		k.afterOwn(ctx, s, m, revisionsOf(view, change), passwordOf(view, change))
		return nil
	})
}

// whenCurrent runs work while the copy has the users of a source that is open.
func (k *Keeper) whenCurrent(ctx context.Context, m Source, work func(move.State) error) error {
	return k.exclusively(ctx, func() error {
		s := k.local.State()
		if s.Phase != move.Following || s.Key != "" || k.copy(ctx, m) != nil {
			return ErrLater
		}
		return work(s)
	})
}

// afterOwn copies this cluster's own changes, which have raised the source's auth
// revision by a number. If that fails, clients wait until the copy has caught up.
func (k *Keeper) afterOwn(ctx context.Context, s move.State, m Source, made uint64, changed *authpb.User) {
	err := k.storeListing(ctx, s.Stamp, m, func(own, listed auth.State) certainty {
		if listed.Revision == own.Revision+made {
			return certain
		}
		return unknown
	}, changed)
	if err != nil {
		k.SnapshotWanted.Raise()
	}
}

// revisionsOf returns by how much a change that the source has accepted has raised its
// auth revision.
func revisionsOf(view *auth.View, c *recordpb.AuthCommand) uint64 {
	grant := c.GetUserGrantRole()
	switch {
	case c.GetEnable() != nil, c.GetDisable() != nil && !view.Enabled(), grant != nil && slices.Contains(view.User(grant.User).GetRoles(), grant.Role):
		return 0
	case c.GetUserAdd() != nil && !c.GetUserAdd().GetOptions().GetNoPassword():
		return 2
	default:
		return 1
	}
}

// passwordOf returns the user whose password a change has set, or nil.
func passwordOf(view *auth.View, c *recordpb.AuthCommand) *authpb.User {
	add, set := c.GetUserAdd(), c.GetUserChangePassword()
	if add == nil && (set == nil || view.User(set.Name).GetNoPassword()) {
		return nil
	}
	hash, _ := base64.StdEncoding.DecodeString(cmp.Or(add.GetHashedPassword(), set.GetHashedPassword())) // the source has accepted it
	return &authpb.User{Name: []byte(cmp.Or(add.GetName(), set.GetName())), Password: hash, Options: add.GetOptions()}
}

// Check fails unless the credentials have the root role on a source with a view's users.
func (follow Credentials) Check(view *auth.View) error {
	if !view.Enabled() {
		return nil
	}
	return follow.checkUser(view.User(follow.User))
}

func (follow Credentials) checkUser(u *recordpb.AuthUser) error {
	switch {
	case follow.User == "":
		return errors.New("the source would refuse this cluster, which has no login there; first give every member --follow-user and --follow-password-file of a user with the root role")
	case !slices.Contains(u.GetRoles(), auth.Root):
		return fmt.Errorf("the source would refuse this cluster, whose user %q would lack the root role; first give every member the --follow flags of a user that has it", follow.User)
	case follow.Password != "" && bcrypt.CompareHashAndPassword(u.PasswordHash, []byte(follow.Password)) != nil:
		return fmt.Errorf("the source would refuse this cluster's password for %q; first write the new one to --follow-password-file on every member", follow.User)
	}
	return nil
}

// survive refuses a change that would take the root role on the source from the --follow
// credentials. This cluster could then serve nothing.
func (follow Credentials) survive(view *auth.View, c *recordpb.AuthCommand) (err error) {
	revoke := c.GetUserRevokeRole()
	switch changed := passwordOf(view, c); {
	case c.GetEnable() != nil && slices.Contains(view.User(auth.Root).GetRoles(), auth.Root):
		err = follow.checkUser(view.User(follow.User))
	case !view.Enabled() || follow.User == auth.Root && changed == nil:
	case c.GetUserDelete() != nil && c.GetUserDelete().Name == follow.User, revoke != nil && revoke.Name == follow.User && revoke.Role == auth.Root:
		err = follow.checkUser(nil)
	case c.GetUserChangePassword() != nil && string(changed.GetName()) == follow.User:
		err = follow.checkUser(&recordpb.AuthUser{PasswordHash: changed.GetPassword(), Roles: []string{auth.Root}})
	}
	if err != nil {
		return status.Error(codes.FailedPrecondition, "rung: "+err.Error())
	}
	return nil
}

// Proxy returns a user of the source that has the given roles. The source checks a
// request in its name at the moment when it applies it, which this cluster cannot.
func (k *Keeper) Proxy(ctx context.Context, m Source, roles []string) (proxy Credentials, err error) {
	sum := sha256.Sum256(fmt.Appendf(nil, "%x %q", k.local.ID, roles))
	proxy.User = fmt.Sprintf("%s%x", closing.ProxyPrefix, sum[:8])
	err = k.whenCurrent(ctx, m, func(s move.State) error {
		has, err := m.Roles(ctx, proxy.User)
		absent := errors.Is(err, rpctypes.ErrGRPCUserNotFound)
		if err != nil && !absent {
			return err
		}
		var changes []*recordpb.AuthCommand
		if proxy.Password = k.proxies[proxy.User]; absent || proxy.Password == "" {
			proxy.Password = rand.Text()
			if changes, err = setUp(proxy, absent); err != nil {
				return err
			}
		}
		for _, role := range roles {
			if !slices.Contains(has, role) {
				changes = append(changes, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserGrantRole{UserGrantRole: &pb.AuthUserGrantRoleRequest{User: proxy.User, Role: role}}})
			}
		}
		var made uint64
		ctx := context.WithoutCancel(ctx)
		for _, change := range changes {
			if err := closing.Send(ctx, m, change); err != nil {
				return err
			}
			made += revisionsOf(k.local.Parts.Auth.View(), change)
		}
		if k.proxies[proxy.User] = proxy.Password; made > 0 {
			k.afterOwn(ctx, s, m, made, nil)
		}
		return nil
	})
	return proxy, err
}

// setUp returns the commands that give a proxy its password. The hash has the lowest cost,
// because the password is random.
func setUp(proxy Credentials, absent bool) ([]*recordpb.AuthCommand, error) {
	hash, err := bcrypt.GenerateFromPassword([]byte(proxy.Password), bcrypt.MinCost)
	encoded := base64.StdEncoding.EncodeToString(hash)
	if absent {
		return []*recordpb.AuthCommand{{Op: &recordpb.AuthCommand_UserAdd{UserAdd: &pb.AuthUserAddRequest{Name: proxy.User, HashedPassword: encoded}}}}, err
	}
	return []*recordpb.AuthCommand{{Op: &recordpb.AuthCommand_UserChangePassword{
		UserChangePassword: &pb.AuthUserChangePasswordRequest{Name: proxy.User, HashedPassword: encoded},
	}}}, err
}
