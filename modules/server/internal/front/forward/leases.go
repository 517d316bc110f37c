package forward

import (
	"context"

	"github.com/rungkv/rung/modules/server/internal/cluster/leasekeeper"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// ask puts a question about leases, which is safe to repeat, to the side that runs
// their timers. The answer counts only if that side still decided after giving it.
// The other side then starts its timers later, and with the full time.
func ask[Answer any](ctx context.Context, f *Front,
	here func(context.Context) (Answer, error), onSource func(context.Context, *source.Member) (Answer, error),
) (answer Answer, err error) {
	if !f.local.State().Phase.Active() {
		return here(ctx)
	}
	confirm := func(ctx context.Context, s move.State, err error) error {
		if err == nil {
			err = f.local.Barrier(ctx)
		}
		if !s.Continues(f.local.State()) {
			return errHeld
		}
		return err
	}
	err = f.route(ctx, func(ctx context.Context, s move.State) (err error) {
		asking, cancel := f.local.States().While(ctx, s.Continues)
		defer cancel()
		answer, err = here(asking)
		return confirm(ctx, s, err)
	}, func(ctx context.Context, s move.State) error {
		m, err := f.gate.Source(ctx, s)
		if err != nil {
			return err
		}
		asking, cancel := f.source.WhileUsable(ctx, m)
		defer cancel()
		if answer, err = onSource(asking, m); passing(err) {
			return errNoAnswer
		}
		return confirm(ctx, s, err)
	})
	return answer, err
}

func renewOnSource(ids []int64) func(context.Context, *source.Member) ([]leasekeeper.TTL, error) {
	return func(ctx context.Context, m *source.Member) ([]leasekeeper.TTL, error) {
		granted, err := m.Renew(ctx, ids)
		ttls := make([]leasekeeper.TTL, len(ids))
		for i, id := range ids {
			ttls[i] = leasekeeper.TTL{Granted: granted[id], Left: granted[id]}
		}
		return ttls, err
	}
}

// Renew is [leasekeeper.Keeper.Renew].
func (f *Front) Renew(ctx context.Context, ids []int64) ([]leasekeeper.TTL, error) {
	return ask(ctx, f, func(ctx context.Context) ([]leasekeeper.TTL, error) { return f.keeper.Renew(ctx, ids) }, renewOnSource(ids))
}

// RenewPromptly is [leasekeeper.Keeper.RenewPromptly].
func (f *Front) RenewPromptly(ctx context.Context, ids []int64) ([]leasekeeper.TTL, error) {
	return ask(ctx, f, func(ctx context.Context) ([]leasekeeper.TTL, error) { return f.keeper.RenewPromptly(ctx, ids) }, renewOnSource(ids))
}

// TimeToLive is [leasekeeper.Keeper.TimeToLive].
func (f *Front) TimeToLive(ctx context.Context, id int64) (leasekeeper.TTL, error) {
	return ask(ctx, f, func(ctx context.Context) (leasekeeper.TTL, error) { return f.keeper.TimeToLive(ctx, id) },
		func(ctx context.Context, m *source.Member) (leasekeeper.TTL, error) {
			reply, err := m.Lease(ctx, id, false)
			return leasekeeper.TTL{Granted: reply.GetGrantedTTL(), Left: reply.GetTTL()}, err
		})
}

// List is [leasekeeper.Keeper.List].
func (f *Front) List(ctx context.Context) ([]int64, error) {
	return ask(ctx, f, f.keeper.List, func(ctx context.Context, m *source.Member) ([]int64, error) {
		if _, err := m.Header(ctx); err != nil {
			return nil, err
		}
		return m.Leases(ctx)
	})
}
