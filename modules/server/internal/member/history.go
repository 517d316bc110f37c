package member

import (
	"context"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/history"
	"github.com/rungkv/rung/modules/server/internal/cluster/join"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
)

// foundingIndex is the position at which every cluster begins, without an entry.
const foundingIndex = 1

func (r *replica) loadHistory(ctx context.Context, env *environment) (err error) {
	if !r.dir.HasHistory() && r.hasStarted() {
		joiner := join.Joiner{Client: peer.Dialer{TLS: env.peerTLS}.Client()}
		for _, m := range r.state.Members.Current().Members {
			if m.ID != r.stamp.MemberID {
				joiner.Peers = append(joiner.Peers, m.PeerURLs...)
			}
		}
		if err := joiner.CheckReturning(ctx, r.stamp.ClusterID, r.stamp.MemberID); err != nil {
			return err
		}
	}
	r.history, err = history.New(history.Config{
		Self: r.stamp.MemberID, Store: r.dir, Empty: r.hasNoEntries, HasLeader: r.hasLeader, Stop: env.fail, Logger: env.logger,
		Voters: func() []consensus.ID { return r.machine.Position().Configuration.Voters },
	})
	return err
}

func (r *replica) hasNoEntries() bool { return r.log.Bounds().Last <= foundingIndex }

// hasStarted reports whether this member has announced itself in an earlier run.
// A founder that was killed may have that in its log alone.
func (r *replica) hasStarted() bool {
	self, _ := r.state.Members.Current().Member(r.stamp.MemberID)
	return self.Started || r.machine.Position().Index == foundingIndex && !r.hasNoEntries()
}
