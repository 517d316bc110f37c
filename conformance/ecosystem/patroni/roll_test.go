package patroni

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

const insertInterval = 100 * time.Millisecond

func TestUpgradeAndDowngrade(t *testing.T) {
	programs := findInstallation(t)
	rig.Each(t, func(t *testing.T, subject rig.Subject) {
		ctx := rig.Context(t)
		c := startStore(ctx, t, subject)
		primary, replica, lock := programs.startPair(ctx, t, c)
		stopInserts := startInserts(ctx, t, primary)

		subject.UpAndDown(t, c, func(after string) {
			t.Log("after", after)
			awaitCycles(ctx, t, c, primary, replica)
			require.Equal(t, lock.CreateRevision, leaderLock(ctx, t, c).CreateRevision, "the lock has been lost")
		})

		requireEveryRow(ctx, t, c, primary, replica, stopInserts)
	})
}

// startPair starts a primary and its replica, and returns the primary's lock.
func (i installation) startPair(ctx context.Context, t *testing.T, c *cluster.Cluster) (primary, replica *node, lock *mvccpb.KeyValue) {
	primary = i.start(t, c, "primary")
	awaitCycles(ctx, t, c, primary)
	replica = i.start(t, c, "replica")
	awaitCycles(ctx, t, c, replica)
	lock = leaderLock(ctx, t, c)
	require.Equal(t, "primary", string(lock.Value))
	return primary, replica, lock
}

// requireEveryRow stops the inserts, none of which may have failed.
func requireEveryRow(ctx context.Context, t *testing.T, c *cluster.Cluster, primary, replica *node, stopInserts func() (int, error)) {
	inserted, err := stopInserts()
	require.NoError(t, err)
	require.NoError(t, c.Await(ctx, "the replica to have every row", func(ctx context.Context) error {
		rows, err := replica.query(ctx, "SELECT count(*) FROM beats WHERE pg_is_in_recovery()")
		if err == nil && rows != strconv.Itoa(inserted) {
			err = fmt.Errorf("it has %s of %d", rows, inserted)
		}
		return err
	}))
	require.NoError(t, primary.trouble())
	t.Logf("%d inserts, none failed", inserted)
}

func TestPlantedDemotionIsFound(t *testing.T) {
	programs, ctx := findInstallation(t), rig.Context(t)
	c := startStore(ctx, t, rig.Subjects()[0])
	primary := programs.start(t, c, "primary")
	awaitCycles(ctx, t, c, primary)

	c.Kill()
	require.NoError(t, c.Await(ctx, "a demotion", func(context.Context) error {
		if primary.trouble() == nil {
			return errors.New("none is logged")
		}
		return nil
	}))
	require.ErrorContains(t, primary.trouble(), "demotion")
	// Patroni does not stop promptly without its store.
	require.NoError(t, c.Start(ctx))
}

// startStore starts three members with auth on.
func startStore(ctx context.Context, t *testing.T, subject rig.Subject) *cluster.Cluster {
	c := rig.Start(t, cluster.Config{Members: subject.Members(t, 3, subject.Origin()), Auth: true})
	addUser(ctx, t, c)
	return c
}

// addUser adds a user who may do what Patroni needs and no more.
func addUser(ctx context.Context, t *testing.T, c *cluster.Cluster) {
	root, err := c.Client(ctx)
	require.NoError(t, err)
	_, userErr := root.UserAdd(ctx, etcdUser, etcdPassword)
	_, roleErr := root.RoleAdd(ctx, etcdUser)
	_, permitErr := root.RoleGrantPermission(ctx, etcdUser, "/service/", "/service0", clientv3.PermissionType(clientv3.PermReadWrite))
	_, grantErr := root.UserGrantRole(ctx, etcdUser, etcdUser)
	require.NoError(t, errors.Join(userErr, roleErr, permitErr, grantErr))
}

// awaitCycles waits until each node has been through a whole cycle that began
// after the call.
func awaitCycles(ctx context.Context, t *testing.T, c *cluster.Cluster, nodes ...*node) {
	t.Helper()
	goals := make(map[*node]int)
	for _, n := range nodes {
		goals[n] = n.cycles() + 2
	}
	require.NoError(t, c.Await(ctx, "Patroni's next cycle", func(context.Context) error {
		for _, n := range nodes {
			require.NoError(t, n.trouble())
			if cycles := n.cycles(); cycles < goals[n] {
				return fmt.Errorf("%d of %d cycles", cycles, goals[n])
			}
		}
		return nil
	}))
}

func leaderLock(ctx context.Context, t *testing.T, c *cluster.Cluster) *mvccpb.KeyValue {
	t.Helper()
	root, err := c.Client(ctx)
	require.NoError(t, err)
	found, err := root.Get(ctx, leaderKey)
	require.NoError(t, err)
	require.Len(t, found.Kvs, 1, "no node holds the lock")
	return found.Kvs[0]
}

// startInserts writes to a node until the first failure. The result stops it,
// and returns the number of rows and the failure.
func startInserts(ctx context.Context, t *testing.T, n *node) (stop func() (int, error)) {
	_, err := n.query(ctx, "CREATE TABLE beats (n integer)")
	require.NoError(t, err)
	inserting, cancel := context.WithCancel(ctx)
	inserted, done := 0, make(chan struct{})
	go func() {
		defer close(done)
		for ; inserting.Err() == nil; inserted++ {
			if _, err = n.query(ctx, fmt.Sprintf("INSERT INTO beats VALUES (%d)", inserted)); err != nil {
				return
			}
			time.Sleep(insertInterval)
		}
	}()
	t.Cleanup(func() { <-done })
	return func() (int, error) {
		cancel()
		<-done
		return inserted, err
	}
}
