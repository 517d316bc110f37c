package patroni

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

// From 4.0.6 on, Patroni also refuses a member whose Raft term is lower than one that it has
// seen under the same cluster ID.
func TestReplaceEtcdInPlace(t *testing.T) {
	programs := findInstallation(t)
	eachMove(t, func(t *testing.T, subject rig.Subject, auth bool) {
		ctx := rig.Context(t)
		// Patroni does not log in again for a renewal, so with simple tokens any restart of etcd can demote it.
		signer, err := cluster.NewAuthority(t.TempDir())
		require.NoError(t, err)
		c := startSource(ctx, t, auth, "--auth-token=jwt,sign-method=ES256,ttl=1h,priv-key="+signer.KeyFile)
		etcd, rung := c.Members()[0].Settings, subject.Members(t, 1, rig.Newest)[0]
		// Rung's own cluster begins with a lower term than this gives etcd.
		for range 3 {
			for _, m := range c.Members() {
				require.NoError(t, c.MoveLeader(ctx, m))
			}
		}
		primary, replica, lock := programs.startPair(ctx, t, c)
		stopInserts := startInserts(ctx, t, primary)
		check := func(after string) {
			t.Log("after", after)
			awaitCycles(ctx, t, c, primary, replica)
			require.Equal(t, lock.CreateRevision, leaderLock(ctx, t, c).CreateRevision, "the lock has been lost")
		}
		swap := func(name string, server cluster.Settings) {
			members, err := c.LeaderLast(ctx)
			require.NoError(t, err)
			for _, m := range members {
				require.NoError(t, m.Swap(ctx, server))
				check("swapping " + m.Name + " to " + name)
			}
		}
		swapInAnd := func(steps ...string) {
			swap("Rung", rung)
			require.NoError(t, c.AwaitCopy(ctx))
			for _, step := range steps {
				rig.Move(ctx, t, c, step)
				check(step)
			}
		}

		swapInAnd("cutover", "back")
		swap("etcd", etcd)
		swapInAnd("cutover", "finalize")
		requireEveryRow(ctx, t, c, primary, replica, stopInserts)
	})
}
