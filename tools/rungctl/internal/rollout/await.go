package rollout

import (
	"context"
	"fmt"
	"time"
)

const pollInterval = 50 * time.Millisecond

// observe asks a member for the cluster's state, and shows it.
func (r *run) observe(ctx context.Context) (state, error) {
	ctx, cancel := context.WithTimeout(ctx, r.RequestTimeout)
	defer cancel()
	status, err := r.admin.Status(ctx)
	if err != nil {
		return state{}, fmt.Errorf("reading the cluster's state: %w", err)
	}
	r.progress.observed(state{status})
	return state{status}, nil
}

// await polls until the condition holds, for at most the member timeout.
func (r *run) await(ctx context.Context, condition func(state) error) (state, error) {
	ctx, cancel := context.WithTimeout(ctx, r.MemberTimeout)
	defer cancel()
	s, err := r.poll(ctx, condition)
	if err != nil {
		return state{}, fmt.Errorf("after %v, %w", r.MemberTimeout, err)
	}
	return s, nil
}

// poll returns the first state in which the condition holds, or the last
// reason why it did not.
func (r *run) poll(ctx context.Context, condition func(state) error) (state, error) {
	var reason error
	r.progress.beginWait()
	for {
		s, err := r.observe(ctx)
		if err == nil {
			if err = condition(s); err == nil {
				return s, nil
			}
		}
		// If ctx cut this observation short, the earlier reason is the useful one.
		if reason == nil || ctx.Err() == nil {
			reason = err
		}
		r.progress.waiting(reason.Error())
		if pause(ctx, pollInterval) != nil {
			return state{}, reason
		}
	}
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}
