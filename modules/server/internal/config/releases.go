package config

import (
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// FollowFlag is the flag that begins a move.
const FollowFlag = "--follow"

// RefusedFlag returns a flag in effect with which an older release would not start, or
// "". has says which features that release has. The preflight of a downgrade asks, so a
// setting that needs a feature belongs here.
func (c Config) RefusedFlag(has func(version.Feature) bool) string {
	if len(c.Follow.URLs) > 0 && !has(release.Moves) {
		return FollowFlag
	}
	if c.Etcd.binaryIsFlag && !has(release.InPlace) {
		return "--" + etcdBinary
	}
	return ""
}
