package member

import (
	"context"
	"errors"
	"time"

	"github.com/rungkv/rung/modules/server/internal/report"
)

// resign passes the leadership, if this member has it, to a voter that is
// caught up.
func (d *duties) resign(env *environment, r *replica) {
	const pause = 10 * time.Millisecond
	ctx, cancel := context.WithTimeout(context.Background(), 2*env.cfg.ElectionTimeout)
	defer cancel()
	for r.isLeader() && len(r.machine.Position().Configuration.Voters) > 1 {
		successor, err := d.reports.Successor(ctx)
		if err == nil {
			if err = r.node.Transfer(ctx, successor); err == nil {
				env.logger.Info("handed over the leadership", "leader", successor.String())
				return
			}
		}
		if ctx.Err() != nil || errors.Is(err, report.ErrNoSuccessor) {
			env.logger.Warn("stopping without handing over the leadership", "error", err)
			return
		}
		time.Sleep(pause)
	}
}
