package patroni

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

func TestMoveFromEtcdAndBack(t *testing.T) {
	programs := findInstallation(t)
	eachMove(t, func(t *testing.T, subject rig.Subject, auth bool) {
		ctx := rig.Context(t)
		etcd := startSource(ctx, t, auth)
		primary, replica, lock := programs.startPair(ctx, t, etcd)
		stopInserts := startInserts(ctx, t, primary)
		check := func(c *cluster.Cluster, after string) {
			t.Log("after", after)
			awaitCycles(ctx, t, c, primary, replica)
			require.Equal(t, lock.CreateRevision, leaderLock(ctx, t, c).CreateRevision, "the lock has been lost")
		}

		rung := subject.Follow(t, etcd, cluster.Config{Auth: auth})
		repoint(ctx, t, rung, replica, primary)
		check(rung, "moving Patroni to Rung")
		for _, step := range []string{"cutover", "back"} {
			rig.Move(ctx, t, rung, step)
			check(rung, step)
		}
		repoint(ctx, t, etcd, replica, primary)
		check(etcd, "moving Patroni back")
		requireEveryRow(ctx, t, etcd, primary, replica, stopInserts)
	})
}

// eachMove runs a test on each combination, with auth off and on. Those two run
// side by side, since they mostly wait for Patroni.
func eachMove(t *testing.T, test func(t *testing.T, subject rig.Subject, auth bool)) {
	rig.EachRung(t, func(t *testing.T, subject rig.Subject) {
		for name, auth := range map[string]bool{"auth-off": false, "auth-on": true} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, subject, auth)
			})
		}
	})
}

func startSource(ctx context.Context, t *testing.T, auth bool, flags ...string) *cluster.Cluster {
	etcd := rig.Start(t, cluster.Config{Members: rig.Etcd.Members(t, 3, rig.Newest), Auth: auth, Flags: flags})
	if auth {
		addUser(ctx, t, etcd)
	}
	return etcd
}

// repoint restarts each Patroni with another store. While the cluster is paused,
// PostgreSQL keeps running and the primary keeps its lock.
func repoint(ctx context.Context, t *testing.T, to *cluster.Cluster, nodes ...*node) {
	t.Helper()
	awaitPaused := func(n *node, logged int) {
		require.NoError(t, to.Await(ctx, n.name+" to be paused", func(context.Context) error {
			require.NoError(t, n.trouble())
			if !strings.Contains(n.log()[logged:], "PAUSE: no action") {
				return fmt.Errorf("it logs %q", n.log()[logged:])
			}
			return nil
		}))
	}
	logged := make([]int, len(nodes))
	for i, n := range nodes {
		logged[i] = len(n.log())
	}
	nodes[0].setPaused(ctx, t, true)
	for i, n := range nodes {
		awaitPaused(n, logged[i])
	}
	for _, n := range nodes {
		n.stopPatroni()
		logged := len(n.log())
		n.run(t, to)
		awaitPaused(n, logged)
	}
	nodes[0].setPaused(ctx, t, false)
}

// setPaused does what "patronictl pause" and "patronictl resume" do.
func (n *node) setPaused(ctx context.Context, t *testing.T, paused bool) {
	t.Helper()
	require.NoError(t, n.ask(ctx, http.MethodPatch, "/config", fmt.Sprintf(`{"pause": %t}`, paused)))
}
