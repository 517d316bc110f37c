package faults

import (
	"context"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// Accounts returns whether auth is on, and each stored user and role. Only a backup shows the
// users' hashes.
func Accounts(ctx context.Context, c *cluster.Cluster) (lines []string, err error) {
	f, err := snapshotOf(ctx, c)
	return f.accounts, err
}

// awaitAccounts waits until an open source has the users and roles that it should, and none of the move's.
func (m *mover) awaitAccounts(ctx context.Context) error {
	return m.source.Cluster.Await(ctx, "the source to have its own users and roles", func(context.Context) error {
		lines, err := Accounts(ctx, m.source.Cluster)
		if err == nil && !slices.Equal(lines, m.accounts) {
			err = fmt.Errorf("it has %q, and should have %q", lines, m.accounts)
			sleep(ctx, 5*m.plan.Heartbeat) // a backup is too costly to poll
		}
		return err
	})
}

func (m *mover) noteAccounts(ctx context.Context) (err error) {
	decides := m.source
	if m.at.rungDecides() {
		decides = m.rung
	}
	m.accounts, err = Accounts(ctx, decides.Cluster)
	return err
}

func (m *mover) user() string { return fmt.Sprint("user", m.users) }

func (m *mover) changeUsers(ctx context.Context, on *Runner) error {
	former := m.user()
	m.users++
	name := m.user()
	changes := []func(context.Context, *clientv3.Client) (any, error){
		func(ctx context.Context, c *clientv3.Client) (any, error) { return c.RoleAdd(ctx, name) },
		func(ctx context.Context, c *clientv3.Client) (any, error) {
			return c.RoleGrantPermission(ctx, name, name, "", clientv3.PermissionType(clientv3.PermRead))
		},
		func(ctx context.Context, c *clientv3.Client) (any, error) {
			reply, err := c.UserDelete(ctx, former)
			return reply, unless(err, rpctypes.ErrUserNotFound)
		},
		func(ctx context.Context, c *clientv3.Client) (any, error) { return c.UserAdd(ctx, name, name) },
		func(ctx context.Context, c *clientv3.Client) (any, error) { return c.UserGrantRole(ctx, name, name) },
	}
	for _, change := range changes {
		err := on.call(ctx, "a change of users", func(ctx context.Context, client *clientv3.Client) error {
			_, err := change(ctx, client)
			// An earlier try may have taken effect.
			return unless(err, rpctypes.ErrRoleAlreadyExist, rpctypes.ErrUserAlreadyExist)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitNewUser waits until both sides have the latest user. An abandoned source must then keep it.
func (m *mover) awaitNewUser(ctx context.Context) error {
	for _, r := range []*Runner{m.rung, m.source} {
		err := r.call(ctx, "both sides to have a new user", func(ctx context.Context, client *clientv3.Client) error {
			_, err := client.UserGet(ctx, m.user())
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
