package member

import (
	"context"
	"time"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/front/past"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// startCopies lets `rungctl undo` read the backup, if there is one.
func (bg *background) startCopies(env *environment, r *replica) {
	if bg.backup == nil {
		return
	}
	bg.copies = past.NewCopies(past.CopiesConfig{
		Find: bg.findPoint, Scratch: r.scratch, Keys: r.state.Keys, Logger: env.logger,
		Age: func(revision int64) time.Duration {
			reached, _ := r.journal.Passed(revision-1, time.Time{})
			return env.host.Now().Sub(reached)
		},
	})
	env.run(bg.copies.Run)
}

func (bg *background) findPoint(ctx context.Context, revision int64, at time.Time) (past.Point, error) {
	p, err := bg.backup.Find(ctx, timeline.Target{Revision: revision, Time: at})
	if err != nil {
		return past.Point{}, err
	}
	return past.Point{Revision: p.Revision, Time: p.Time, WholeAfter: p.WholeAfter(), History: func(ctx context.Context, progress func(done, total int64), visit func(mvcc.Change) error) error {
		_, _, err := p.History(ctx, progress, visit)
		return err
	}}, nil
}

func newPastReader(r *replica, bg *background, check callerChecks) *past.Reader {
	return &past.Reader{
		Cluster: admin.ID(r.stamp.ClusterID), Host: r.host, Keys: r.state.Keys, LeaseExists: r.state.Leases.Exists,
		RevisionAt: r.journal.RevisionAt, Copies: bg.copies,
		CatchUp: bg.path.catchUp, RequireRoot: check.confirmRoot, Suspect: bg.checker.Suspect,
	}
}
