package patroni

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

// TestFailoverAfterAbandon loses all of Rung after a cut-over, and takes the steps
// that docs/following.md gives for that day.
func TestFailoverAfterAbandon(t *testing.T) {
	programs := findInstallation(t)
	eachMove(t, func(t *testing.T, subject rig.Subject, auth bool) {
		ctx := rig.Context(t)
		etcd := startSource(ctx, t, auth)
		open := accessOf(ctx, t, etcd)
		first, second, _ := programs.startPair(ctx, t, etcd)
		_, err := first.query(ctx, "CREATE TABLE beats (n integer)")
		require.NoError(t, err)
		db := &database{}

		rung := subject.Follow(t, etcd, cluster.Config{Auth: auth})
		repoint(ctx, t, rung, second, first)
		rig.Move(ctx, t, rung, "cutover")
		awaitCycles(ctx, t, rung, first, second)
		db.awaitPrimary(ctx, t, rung, first)

		t.Log("Rung is lost")
		rung.Kill()
		require.NoError(t, etcd.Await(ctx, "the primary to demote itself", func(ctx context.Context) error {
			return first.expect(ctx, "SELECT pg_is_in_recovery()", "t")
		}))
		var stopping sync.WaitGroup
		stopping.Go(first.stop)
		stopping.Go(second.stop)
		stopping.Wait()
		rig.Move(ctx, t, etcd, "abandon")
		require.Equal(t, open, accessOf(ctx, t, etcd))
		first.run(t, etcd)
		db.awaitPrimary(ctx, t, etcd, first)
		second.run(t, etcd)
		db.awaitReplica(ctx, t, etcd, second)

		t.Log("the primary is lost")
		first.kill()
		db.awaitPrimary(ctx, t, etcd, second)
		lock := leaderLock(ctx, t, etcd)

		t.Log("Rung and the former primary return")
		for _, m := range rung.Members() {
			require.NoError(t, m.Start())
		}
		first.run(t, etcd)
		awaitStoodDown(ctx, t, rung)
		db.awaitReplica(ctx, t, etcd, first)
		require.Equal(t, lock.CreateRevision, leaderLock(ctx, t, etcd).CreateRevision, "the lock has been lost")

		t.Log("switching over")
		require.NoError(t, second.ask(ctx, http.MethodPost, "/switchover", fmt.Sprintf(`{"leader": %q, "candidate": %q}`, second.name, first.name)))
		db.awaitPrimary(ctx, t, etcd, first)
		db.awaitReplica(ctx, t, etcd, second)
		require.Equal(t, open, accessOf(ctx, t, etcd))
	})
}

// access is what a closing or a fence changes on a source.
type access struct {
	auth         bool
	users, roles []string
	alarms       int
}

func accessOf(ctx context.Context, t *testing.T, c *cluster.Cluster) access {
	t.Helper()
	root, err := c.Client(ctx)
	require.NoError(t, err)
	status, statusErr := root.AuthStatus(ctx)
	users, usersErr := root.UserList(ctx)
	roles, rolesErr := root.RoleList(ctx)
	alarms, alarmsErr := root.AlarmList(ctx)
	require.NoError(t, errors.Join(statusErr, usersErr, rolesErr, alarmsErr))
	return access{auth: status.Enabled, users: users.Users, roles: roles.Roles, alarms: len(alarms.Alarms)}
}

// awaitStoodDown waits until Rung knows of the abandon, and requires that no member
// would take a Patroni that still named it.
func awaitStoodDown(ctx context.Context, t *testing.T, rung *cluster.Cluster) {
	t.Helper()
	status := rig.Rungctl(t, append([]string{"status"}, rung.ClientFlags()...)...)
	require.NoError(t, rung.Await(ctx, "Rung to stand down", func(ctx context.Context) error {
		exit, err := rung.RunTool(ctx, status)
		if err == nil && !strings.Contains(exit.Output, "abandoned") {
			err = fmt.Errorf("rungctl status: %s", exit)
		}
		return err
	}))
	for _, m := range rung.Members() {
		code, body, err := m.Get(ctx, "/readyz")
		require.NoError(t, err)
		require.Equal(t, http.StatusServiceUnavailable, code, "%s: %s", m, body)
	}
}

// database counts the rows that the primaries have acknowledged.
type database struct{ rows int }

// awaitPrimary waits until a node holds the lock and takes a row. It must have
// every earlier one.
func (d *database) awaitPrimary(ctx context.Context, t *testing.T, store *cluster.Cluster, n *node) {
	t.Helper()
	require.NoError(t, store.Await(ctx, n.name+" to be the primary", func(ctx context.Context) error {
		return errors.Join(n.ask(ctx, http.MethodGet, "/primary", ""), n.expect(ctx, "SELECT pg_is_in_recovery()", "f"))
	}))
	require.Equal(t, n.name, string(leaderLock(ctx, t, store).Value))
	_, err := n.query(ctx, fmt.Sprintf("INSERT INTO beats VALUES (%d)", d.rows))
	require.NoError(t, err)
	d.rows++
	require.NoError(t, n.expect(ctx, "SELECT count(*) FROM beats", strconv.Itoa(d.rows)))
}

// awaitReplica waits until a node has every row, and could take over.
func (d *database) awaitReplica(ctx context.Context, t *testing.T, store *cluster.Cluster, n *node) {
	t.Helper()
	cycles := n.cycles()
	require.NoError(t, store.Await(ctx, n.name+" to be a replica", func(ctx context.Context) error {
		if n.cycles() < cycles+2 {
			return errors.New("it has not been through a whole cycle")
		}
		return errors.Join(n.ask(ctx, http.MethodGet, "/replica", ""), n.expect(ctx, "SELECT count(*) FROM beats", strconv.Itoa(d.rows)))
	}))
}

func (n *node) expect(ctx context.Context, sql, want string) error {
	got, err := n.query(ctx, sql)
	if err == nil && got != want {
		err = fmt.Errorf("%s on %s: %s, not %s", sql, n.name, got, want)
	}
	return err
}
