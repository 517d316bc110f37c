package rollout

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rungkv/rung/modules/server/admin"
)

const (
	soakInterval = 200 * time.Millisecond
	// soakGrace is how long a running member may be unhealthy during a soak. An
	// election or a burst of writes makes sound members look so for a moment.
	soakGrace = 5 * time.Second
)

// soak watches the members for the time that the operator asked, from a state
// in which they were healthy. It ends only on a healthy state, so trouble that
// begins just before the end still counts.
func (r *run) soak(ctx context.Context, what string, baseline state) error {
	if r.Soak == 0 {
		return nil
	}
	r.progress.printf("Watching %s for %v", what, r.Soak)
	r.progress.beginWait()
	w := watcher{baseline: baseline}
	for end := time.Now().Add(r.Soak); ; {
		asked := time.Now()
		s, err := r.observe(ctx)
		if failure := w.judge(asked, s, err); failure != nil {
			return failure
		}
		if w.unhealthySince.IsZero() && !asked.Before(end) {
			break
		}
		r.progress.waiting(fmt.Sprintf("the soak ends in %v", max(0, time.Until(end)).Round(time.Second)))
		if err := pause(ctx, soakInterval); err != nil {
			return err
		}
	}
	if err := r.checkAlarms(ctx); err != nil {
		return soakFailure(noMember, err)
	}
	return nil
}

// watcher judges the states that are seen during a soak.
type watcher struct {
	baseline state
	// unhealthySince is zero while all is well.
	unhealthySince time.Time
}

// judge takes a state, or the error that came in its place. A crash fails the
// soak at once, and other trouble when it has lasted for soakGrace.
func (w *watcher) judge(now time.Time, s state, trouble error) *memberFailure {
	culprit := noMember
	if trouble == nil {
		for _, before := range w.baseline.Members {
			m, err := s.member(before.ID)
			switch {
			case err != nil: // The operator has removed it.
			case !m.Reachable:
				return soakFailure(m.ID, healthy(m))
			case startedAgain(before, m):
				return soakFailure(m.ID, fmt.Errorf("%s has stopped and started again", nameOf(m)))
			case m.Problem != "":
				culprit, trouble = m.ID, errors.New(nameOf(m)+" keeps failing"+progressOf(m))
			case !m.Healthy:
				culprit, trouble = m.ID, healthy(m)
			}
		}
	}
	switch {
	case trouble == nil:
		w.unhealthySince = time.Time{}
	case w.unhealthySince.IsZero():
		w.unhealthySince = now
	case now.Sub(w.unhealthySince) >= soakGrace:
		return soakFailure(culprit, trouble)
	}
	return nil
}

func soakFailure(id admin.ID, cause error) *memberFailure {
	return &memberFailure{id, fmt.Errorf("the soak failed: %w", cause)}
}
