package rig

import (
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// Origin returns the oldest release from which the subject can reach [Newest]
// and come back, in one roll each.
func (s Subject) Origin() cluster.Release {
	if s == Etcd {
		return "3.6"
	}
	return Oldest
}

// UpAndDown rolls a cluster from the subject's origin to [Newest] and back. It
// calls check after each restart and each change of the cluster version.
func (s Subject) UpAndDown(t *testing.T, c *cluster.Cluster, check func(after string)) {
	t.Helper()
	ctx := Context(t)
	roll := func(release cluster.Release) {
		members, err := c.LeaderLast(ctx)
		require.NoError(t, err)
		for _, m := range members {
			require.NoError(t, m.Replace(ctx, s.Binary(t, release)))
			check("restarting " + m.Name + " on " + string(release))
		}
		require.NoError(t, c.AwaitVersions(ctx, cluster.Settled(release)))
		check("settling on " + string(release))
	}

	roll(Newest)

	client, err := c.Client(ctx)
	require.NoError(t, err)
	_, err = client.Downgrade(ctx, clientv3.DowngradeEnable, string(s.Origin()))
	require.NoError(t, err)
	require.NoError(t, c.AwaitVersions(ctx, cluster.Versions{Cluster: s.Origin(), Storage: s.Origin()}))
	check("enabling the downgrade")

	roll(s.Origin())
}
