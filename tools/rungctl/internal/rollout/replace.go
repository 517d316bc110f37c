package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// memberFailure means that a member did not come up on a release.
type memberFailure struct {
	member  admin.Member
	release version.Version
	cause   error
}

func (f *memberFailure) Error() string {
	return fmt.Sprintf("%s did not come up on %s: %v", nameOf(f.member), f.release.Series(), f.cause)
}

func (f *memberFailure) Unwrap() error { return f.cause }

// replaceAll chooses each next member afresh, since the leader may move. It
// begins with the one that an earlier run left stopped. Any other that is down
// has failed by itself, and is waited for.
func (r *run) replaceAll(ctx context.Context, stopped admin.ID) error {
	for ; ; stopped = nobody {
		s, err := r.await(ctx, func(s state) error {
			if err := s.healthyExcept(stopped); err != nil {
				return err
			}
			if len(s.pending(r.Target)) > 0 && !s.pinned() {
				return errors.New("the hold or the downgrade is not in force")
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("going on is not safe: %w; run the command again when that is resolved", err)
		}
		pending := s.pending(r.Target)
		// If that member has come back by itself, it must catch up first.
		if stopped != nobody && (len(pending) == 0 || pending[0].ID != stopped) {
			continue
		}
		if len(pending) == 0 {
			return nil
		}
		m := pending[0]
		if err := r.confirmLock(ctx); err != nil {
			return err
		}
		r.changed = append(r.changed, m)
		r.progress.printf("Replacing %s (%s) with %s", nameOf(m), roleOf(m), r.Target.Series())
		if err := r.replace(ctx, m, release(m.BinaryVersion), r.Target); err != nil {
			return err
		}
		if len(pending) > 1 {
			if err := pause(ctx, r.Pause); err != nil {
				return err
			}
		}
	}
}

// replace restarts one member on a release and waits until it has caught up.
func (r *run) replace(ctx context.Context, m admin.Member, from, to version.Version) error {
	command, cancel := context.WithTimeoutCause(ctx, r.MemberTimeout, fmt.Errorf("it was still running after %v", r.MemberTimeout))
	defer cancel()
	err := r.Replace(command, Replacement{Member: m, From: from.Series(), To: to.Series()})
	if err == nil {
		_, err = r.await(ctx, func(s state) error { return s.serves(m.ID, to) })
	}
	if err != nil {
		return &memberFailure{member: m, release: to, cause: err}
	}
	return nil
}

// rollBack undoes what this run did, and returns the error to report.
func (r *run) rollBack(ctx context.Context, start state, p plan, cause error) error {
	r.progress.printf("%v", cause)
	for _, m := range slices.Backward(r.changed) {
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

func (r *run) putBack(ctx context.Context, start state, before admin.Member) error {
	if !r.isDown(ctx, start, before.ID) {
		if _, err := r.await(ctx, func(s state) error { return s.canSpare(before.ID) }); err != nil {
			return fmt.Errorf("stopping %s is not safe: %w", nameOf(before), err)
		}
		if err := r.confirmLock(ctx); err != nil {
			return err
		}
	}
	r.progress.printf("Putting %s back on %s", nameOf(before), before.BinaryVersion.Series())
	return r.replace(ctx, before, r.Target, release(before.BinaryVersion))
}

// isDown reports whether a member can be restarted without asking anyone. In
// a small cluster it may be the reason why there is no quorum, or no member,
// to ask.
func (r *run) isDown(ctx context.Context, start state, id admin.ID) bool {
	s, err := r.observe(ctx)
	if err != nil {
		return len(start.Members) == 1
	}
	m, err := s.member(id)
	return err == nil && !m.Reachable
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
