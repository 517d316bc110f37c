package rollout

import (
	"context"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/server/admin"
)

// rollBack undoes what this run did, and returns the error to report.
func (r *run) rollBack(ctx context.Context, start state, p plan, cause *memberFailure) error {
	if r.Restart {
		advice := "mend or restore them, and run the command again"
		// The hold has to stay, as the command may have installed a newer release. The
		// next run takes it for the operator's.
		if p.hold {
			advice += "\nthis run has held the cluster version; once every member is back on its release, end the hold with `rungctl finalize`"
		}
		return fmt.Errorf("%w\nno further member was restarted, and rungctl cannot bring back an earlier build or earlier flags: %s", cause, advice)
	}
	r.progress.printf("%v", cause)
	for _, m := range rollbackOrder(r.changed, cause.id) {
		if err := r.putBack(ctx, start, m); err != nil {
			return fmt.Errorf("%w\nputting the members back failed too: %w\n"+
				"the cluster version cannot rise meanwhile: repair the member, then run a rollout to either release", cause, err)
		}
	}
	if err := r.unpin(ctx, start, p); err != nil {
		return fmt.Errorf("%w\nthe members were put back, but the cluster version was not: %w; see `rungctl status`", cause, err)
	}
	return fmt.Errorf("%w\nevery member that this run changed is back on its earlier release", cause)
}

// rollbackOrder begins with the member that failed, since the quorum may be
// unable to spare another. The rest follow, the last replaced first.
func rollbackOrder(changed []admin.Member, failed admin.ID) []admin.Member {
	order := slices.Clone(changed)
	slices.Reverse(order)
	if i := slices.IndexFunc(order, func(m admin.Member) bool { return m.ID == failed }); i > 0 {
		order = slices.Concat(order[i:i+1], order[:i], order[i+1:])
	}
	return order
}

func (r *run) putBack(ctx context.Context, start state, before admin.Member) error {
	if s, down := r.isDown(ctx, start, before.ID); !down {
		before.Reachable = true
		if err := r.awaitClients(ctx, r.pacer.mayStopAt(s, before, 0)); err != nil {
			return err
		}
		if _, err := r.await(ctx, func(s state) error { return s.canSpare(before.ID) }); err != nil {
			return fmt.Errorf("stopping %s is not safe: %w", nameOf(before), err)
		}
		if err := r.confirmLock(ctx); err != nil {
			return err
		}
	}
	back := Replacement{Member: before, From: r.To.spell(r.target), To: r.To.spell(before.BinaryVersion)}
	r.progress.printf("Putting %s back on %s", nameOf(before), back.To)
	_, err := r.replace(ctx, back, func(s state) error { return s.serves(before.ID, before.BinaryVersion) })
	return err
}

// isDown reports whether a member is down, so that restarting it needs neither a safety
// check nor the lock. A cluster of one or two could give neither, having no quorum until
// that member is back. isDown also returns the latest state that is known.
func (r *run) isDown(ctx context.Context, start state, id admin.ID) (state, bool) {
	s, err := r.observe(ctx)
	if err != nil {
		return start, len(start.Members) == 1
	}
	m, err := s.member(id)
	return s, err == nil && !m.Reachable
}

// unpin ends a hold or a downgrade that this run began.
func (r *run) unpin(ctx context.Context, start state, p plan) error {
	switch {
	case p.hold:
		return r.change(ctx, "Ending the hold", r.admin.Finalize)
	case p.downgrade:
		if err := r.change(ctx, "Cancelling the downgrade", r.admin.CancelDowngrade); err != nil || start.Held {
			return err
		}
		_, err := r.await(ctx, func(s state) error { return s.settled(p.from) })
		return err
	default:
		return nil
	}
}
