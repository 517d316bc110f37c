package scenarios

import (
	"slices"

	"github.com/onsi/ginkgo/v2"

	"github.com/rungkv/rung/internal/cluster"
)

// option changes the default cluster of three.
type option func(*cluster.Config)

func withSize(n int) option {
	return func(c *cluster.Config) { c.Members = slices.Repeat(c.Members[:1], n) }
}

func withFlags(flags ...string) option {
	return func(c *cluster.Config) { c.Flags = append(c.Flags, flags...) }
}

// withShortLog makes members cut their logs after a few entries. Even one that
// is serving may then be sent a snapshot, which hides the outcome of the writes
// that it has in flight, so such a spec cannot end with finishPlanned.
func withShortLog() option {
	return withFlags("--snapshot-count=10", "--snapshot-catchup-entries=2")
}

// withEagerCheckpoints makes a neglected lease a steady source of entries that
// the oldest release cannot read.
func withEagerCheckpoints() option { return withFlags("--lease-checkpoint-interval=20ms") }

// withSecondBackend puts every other member on the backend.
func withSecondBackend(backend string) option {
	return func(c *cluster.Config) {
		for i := 1; i < len(c.Members); i += 2 {
			c.Members[i].Backend = backend
		}
	}
}

func withTLS(c *cluster.Config) { c.TLS = true }

func withAuth(c *cluster.Config) { c.Auth = true }

func withProxies(c *cluster.Config) {
	if !cluster.CanPartition {
		ginkgo.Skip("partitions need Linux")
	}
	c.Proxies = true
}
