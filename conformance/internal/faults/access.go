package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// revoke takes a user's access away during the faults. From its acknowledgement on, no
// member may serve the token that the user has, or send its open watch a later write.
func (r *Runner) revoke(ctx context.Context, step Step, watched *cluster.Member) error {
	// The user, its role and its key share a name.
	name := fmt.Sprintf("guest%x", r.random.Uint32())
	token, err := r.admitGuest(ctx, name)
	if err != nil {
		return err
	}
	guest, err := dialWithToken(ctx, watched, token)
	if err != nil {
		return err
	}
	defer func() { _ = guest.Close() }()
	watch := guest.Watch(ctx, name, clientv3.WithCreatedNotify())
	if created := <-watch; !created.Created {
		return fmt.Errorf("a user with the permission could not watch: %w", created.Err())
	}
	way := r.random.IntN(4)
	err = r.during(ctx, step.Faults, func(ctx context.Context) error {
		err := r.call(ctx, "the revocation", func(ctx context.Context, root *clientv3.Client) (err error) {
			switch way {
			case 0:
				_, err = root.RoleRevokePermission(ctx, name, name, "")
			case 1:
				_, err = root.UserRevokeRole(ctx, name, name)
			case 2:
				_, err = root.RoleDelete(ctx, name)
			default:
				_, err = root.UserDelete(ctx, name)
			}
			// These say that an earlier attempt has taken effect.
			return unless(err, rpctypes.ErrPermissionNotGranted, rpctypes.ErrRoleNotGranted, rpctypes.ErrRoleNotFound, rpctypes.ErrUserNotFound)
		})
		return errors.Join(err, r.expectNotServed(ctx, name, token))
	})
	if err != nil {
		return err
	}
	if err := r.awaitLive(ctx); err != nil {
		return err
	}
	return errors.Join(r.expectNotServed(ctx, name, token), r.expectNoSecret(ctx, name, watch))
}

func (r *Runner) expectNoSecret(ctx context.Context, key string, watch clientv3.WatchChan) error {
	const secret = "secret"
	err := r.call(ctx, "a secret", func(ctx context.Context, root *clientv3.Client) error {
		_, err := root.Put(ctx, key, secret)
		return err
	})
	// etcd's client keeps the channel open while it tries a token that has ended.
	for patience := time.After(r.plan.heartbeats(5)); err == nil; {
		select {
		case <-patience:
			return nil
		case reply, open := <-watch:
			if !open {
				return nil
			}
			if slices.ContainsFunc(reply.Events, func(e *clientv3.Event) bool { return string(e.Kv.Value) == secret }) {
				err = errors.New("a watch was sent a write that came after the revocation of its permission")
			}
		}
	}
	return err
}

// admitGuest returns the token of a new user, with which it has written its key.
func (r *Runner) admitGuest(ctx context.Context, name string) (token string, err error) {
	err = r.call(ctx, "a new user", func(ctx context.Context, root *clientv3.Client) error {
		_, userErr := root.UserAdd(ctx, name, name)
		_, roleErr := root.RoleAdd(ctx, name)
		_, permitErr := root.RoleGrantPermission(ctx, name, name, "", clientv3.PermissionType(clientv3.PermReadWrite))
		_, grantErr := root.UserGrantRole(ctx, name, name)
		login, loginErr := root.Authenticate(ctx, name, name)
		err := errors.Join(unless(userErr, rpctypes.ErrUserAlreadyExist), unless(roleErr, rpctypes.ErrRoleAlreadyExist), permitErr, grantErr, loginErr)
		if err != nil {
			return err
		}
		token = login.Token
		for _, m := range r.members() {
			if _, written := useToken(ctx, m, name, token); !written {
				return fmt.Errorf("member %s does not serve its token", m)
			}
		}
		return nil
	})
	return token, err
}

// expectNotServed gives each member a short time, since one that is hit by a fault cannot answer.
func (r *Runner) expectNotServed(ctx context.Context, name, token string) error {
	for _, m := range r.members() {
		trying, cancel := context.WithTimeout(ctx, r.plan.heartbeats(10))
		read, written := useToken(trying, m, name, token)
		cancel()
		if read || written {
			return fmt.Errorf("member %s served a user after a revocation: a read %t, a write %t", m, read, written)
		}
	}
	return nil
}

func dialWithToken(ctx context.Context, m *cluster.Member, token string) (*clientv3.Client, error) {
	config := m.ClientConfig()
	config.Context, config.Username, config.Password, config.Token = ctx, "", "", token
	return clientv3.New(config)
}

func useToken(ctx context.Context, m *cluster.Member, key, token string) (read, written bool) {
	client, err := dialWithToken(ctx, m, token)
	if err != nil {
		return false, false
	}
	defer func() { _ = client.Close() }()
	_, readErr := client.Get(ctx, key)
	_, writeErr := client.Put(ctx, key, "")
	return readErr == nil, writeErr == nil
}
