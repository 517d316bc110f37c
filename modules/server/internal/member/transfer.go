package member

import (
	"context"
	"errors"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/peerstatus"
)

// stepDown ends the member's service without failing a request.
func (bg *background) stepDown(env *environment, r *replica, f *front) {
	bg.transferLeadership(env, r)
	f.close(env.requestTimeout())
	bg.transferLeadership(env, r) // it may have been elected again meanwhile
}

// transferLeadership passes the leadership, if this member has it, to a voter
// that is caught up.
func (bg *background) transferLeadership(env *environment, r *replica) {
	const pause = 10 * time.Millisecond
	if !r.isLeader() || len(r.machine.Position().Configuration.Voters) == 1 {
		return
	}
	successor, err := bg.awaitSuccessor(env, r)
	ctx, cancel := context.WithTimeout(context.Background(), 2*env.cfg.ElectionTimeout)
	defer cancel()
	for ; r.isLeader(); successor, err = bg.reports.FurthestVoter(ctx) {
		if err == nil {
			if err = r.node.Transfer(ctx, successor); err == nil {
				env.logger.Info("handed over the leadership", "leader", successor.String())
				return
			}
		}
		if ctx.Err() != nil || errors.Is(err, peerstatus.ErrNoSuccessor) {
			env.logger.Warn("stopping without handing over the leadership", "error", err)
			return
		}
		time.Sleep(pause)
	}
}

// awaitSuccessor waits until a voter has applied all that is committed. A leader
// renews leases during a long apply, which a new one cannot do before it has caught
// up. If that takes too long, any voter is better than an election.
func (bg *background) awaitSuccessor(env *environment, r *replica) (consensus.ID, error) {
	ctx, cancel := context.WithTimeout(context.Background(), env.requestTimeout())
	defer cancel()
	if r.machine.WaitApplied(ctx, r.node.Status().Commit) == nil {
		if successor, err := bg.reports.Successor(ctx); err == nil || ctx.Err() == nil {
			return successor, err
		}
	}
	return bg.reports.FurthestVoter(context.Background())
}
