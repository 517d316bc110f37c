package leasekeeper_test

import (
	"errors"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/cluster/leasekeeper"
	"github.com/rungkv/rung/modules/server/internal/cluster/leasekeeper/leasetest"
)

func TestAnInactiveClusterNeitherExpiresNorRenews(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		setActive := func(active bool) {
			for _, m := range c.Members {
				m.Keeper.SetActive(active)
			}
		}
		c.Grant(1, 10)
		setActive(false)
		time.Sleep(time.Minute)
		c.WantAlive(1, true)
		if _, err := c.Follower().Keeper.Renew(t.Context(), []int64{1}); !errors.Is(err, leasekeeper.ErrInactive) {
			t.Errorf("a renewal got %v", err)
		}

		c.Write(func(m *leasetest.Member, b backend.Batch) { c.Must(m.Table.Writer().RestartAll(b)) })
		setActive(true)
		c.WantEndAfter(1, 10*time.Second)
	})
}
