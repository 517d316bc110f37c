package faults

import (
	"hash/crc32"

	"github.com/rungkv/rung/internal/cluster"
)

// Builds chooses the binary on which a member runs a release.
type Builds struct {
	Current interface {
		Release(cluster.Release) (cluster.Binary, error)
	}
	// Earlier, unless it is empty, serves every other member in each release that
	// it has. Its binaries have no failpoints, so one that is armed is withdrawn.
	Earlier cluster.Binaries
	// Seed decides which members those are.
	Seed uint64
}

// For always gives one member the same binary for one release. Members are told
// apart by the digit that ends their name.
func (b Builds) For(member string, release cluster.Release) (cluster.Binary, error) {
	turn := b.Seed + uint64(crc32.ChecksumIEEE([]byte(release))) + uint64(member[len(member)-1])
	if b.Earlier != "" && turn%2 == 0 {
		if binary, err := b.Earlier.Release(release); err == nil {
			return binary, nil
		}
	}
	return b.Current.Release(release)
}
