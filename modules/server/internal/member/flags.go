package member

import (
	"context"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/config"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// harmlessMoveQuestion is a request that the move's agent of a released 3.7.100 answers
// without side effects. It asks for forwarded revisions after the highest possible one.
const harmlessMoveQuestion = `{"made_after":9223372036854775807}`

// refusedFlag returns a flag of this member with which a release would not start.
func (env *environment) refusedFlag(target version.Version) string {
	return env.cfg.RefusedFlag(func(f version.Feature) bool { return release.All().Enabled(target, f) })
}

// probeRefusedFlag is refusedFlag for another member, whose build does not report it.
// Such a member answers about moves exactly if it runs with --follow.
func (r *replica) probeRefusedFlag(ctx context.Context, id consensus.ID, binary, target version.Version) string {
	if !release.All().Enabled(binary, release.Moves) || release.All().Enabled(target, release.Moves) {
		return ""
	}
	if _, err := r.network.Transport(peer.Moves).Call(ctx, id, []byte(harmlessMoveQuestion)); err != nil {
		return ""
	}
	return config.FollowFlag
}
