package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

// memberFailure means that a member did not come up, or did not last a soak.
type memberFailure struct {
	// id is noMember if no one member is to blame.
	id    admin.ID
	cause error
}

func (f *memberFailure) Error() string { return f.cause.Error() }

func (f *memberFailure) Unwrap() error { return f.cause }

// replaceAll replaces the pending members, and soaks after the first and the
// last. It chooses each next member afresh, since the leader may move.
func (r *run) replaceAll(ctx context.Context, p plan) error {
	// An earlier run may have replaced every member, and not ended its soak.
	soakOwed := p.finalize || len(p.replace) > 0
	for stopped := p.stopped; ; stopped = noMember {
		s, pending, err := r.awaitTurn(ctx, stopped)
		switch {
		case err != nil:
			return err
		case len(pending) == 0 && soakOwed:
			return r.soak(ctx, "the cluster", s)
		case len(pending) == 0:
			return nil
		}
		m := pending[0]
		if err := r.confirmLock(ctx); err != nil {
			return err
		}
		r.changed = append(r.changed, m)
		if s, err = r.advance(ctx, m); err != nil {
			return err
		}
		switch soakOwed = len(r.pending(s)) > 0; {
		case !soakOwed:
			err = r.soak(ctx, "the cluster", s)
		case len(r.changed) == 1:
			err = r.soak(ctx, nameOf(m), s)
		}
		if err != nil {
			return err
		}
	}
}

// pending returns the members that this run has yet to replace, in order.
func (r *run) pending(s state) []admin.Member {
	if !r.Restart {
		return s.notOn(r.target)
	}
	return s.inRollOrder(func(m admin.Member) bool {
		return !slices.ContainsFunc(r.changed, func(done admin.Member) bool { return done.ID == m.ID })
	})
}

// awaitTurn waits until the first of the pending members may be stopped. A
// member that an earlier run left stopped is that first one. Any other member
// that is down has failed by itself, so awaitTurn waits for it to return.
func (r *run) awaitTurn(ctx context.Context, stopped admin.ID) (state, []admin.Member, error) {
	for {
		s, err := r.await(ctx, func(s state) error {
			if m, err := s.member(stopped); err == nil && m.Reachable {
				stopped = noMember // It has come back by itself, and must catch up first.
			}
			if err := s.healthyExcept(stopped); err != nil {
				return err
			}
			if !r.Restart && len(r.pending(s)) > 0 && !s.pinned() {
				return errors.New("the hold or the downgrade is not in force")
			}
			return nil
		})
		if err != nil {
			return s, nil, fmt.Errorf("going on is not safe: %w; run the command again when that is resolved", err)
		}
		pending := r.pending(s)
		if len(pending) == 0 {
			return s, nil, nil
		}
		at := r.pacer.mayStopAt(s, pending[0], r.Pause)
		if !time.Now().Before(at) {
			return s, pending, nil
		}
		if err := r.awaitClients(ctx, at); err != nil {
			return s, nil, err
		}
	}
}

// advance takes one member a step forward: to the target, or through a restart.
func (r *run) advance(ctx context.Context, m admin.Member) (state, error) {
	present := r.To.spell(m.BinaryVersion)
	if r.Restart {
		r.progress.printf("Restarting %s (%s) on %s", nameOf(m), roleOf(m), present)
		return r.replace(ctx, Replacement{Member: m, From: present, To: present}, func(s state) error {
			if now, err := s.member(m.ID); err == nil && sameProcess(m, now) {
				return fmt.Errorf("%s has not been restarted", nameOf(m))
			}
			return s.serves(m.ID, m.BinaryVersion)
		})
	}
	r.progress.printf("Replacing %s (%s) with %s", nameOf(m), roleOf(m), display.Release(r.target))
	return r.replace(ctx, Replacement{Member: m, From: present, To: r.To.String()}, func(s state) error {
		if installed := r.installedRelease(s, m); installed != r.target {
			r.progress.printf("Warning: for %s the command installs %s, and not %s. The rollout goes to %[2]s.", r.To, installed, r.target)
			r.target = installed
		}
		return s.serves(m.ID, r.target)
	})
}

// installedRelease returns the release that the operator's command installs,
// judging by a member that it has replaced. That is the target, with one
// exception: the operator named a series, and holds another of its releases
// under that name. This is believed only while no member runs the target.
func (r *run) installedRelease(s state, before admin.Member) version.Version {
	m, err := s.member(before.ID)
	reached := slices.ContainsFunc(s.Members, func(m admin.Member) bool { return m.BinaryVersion == r.target })
	if err != nil || reached || s.Downgrading || !m.Healthy || sameProcess(before, m) || !r.To.includes(m.BinaryVersion) {
		return r.target
	}
	return m.BinaryVersion
}

// replace runs the operator's command, and returns the first state in which the
// member is back.
func (r *run) replace(ctx context.Context, replacement Replacement, back func(state) error) (s state, err error) {
	m, began := replacement.Member, time.Now()
	command, cancel := context.WithTimeoutCause(ctx, r.MemberTimeout, fmt.Errorf("it was still running after %v", r.MemberTimeout))
	defer cancel()
	if err = r.Replace(command, replacement); err == nil {
		s, err = r.await(ctx, back)
	}
	if err != nil {
		return s, &memberFailure{m.ID, fmt.Errorf("%s did not come up on %s: %w", nameOf(m), replacement.To, err)}
	}
	r.pacer.returned(m.ID, began, time.Now())
	return s, nil
}
