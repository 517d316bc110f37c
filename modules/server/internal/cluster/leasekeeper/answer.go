package leasekeeper

import (
	"context"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// question is something that only the leader can do or tell.
type question byte

const (
	askRenewal  question = 1
	askTimeLeft question = 2
	// askPromptRenewal is askRenewal without a long wait for apply. A leader that
	// predates it answers with errMalformed.
	askPromptRenewal question = 3
)

// applyPatience is how long a prompt renewal waits for apply.
const applyPatience = 100 * time.Millisecond

// TTL is the leader's answer about one lease, in seconds. It is zero for a lease
// that does not exist.
type TTL struct {
	Granted, Left int64
}

// Deferred is the answer of [Keeper.RenewPromptly] for a lease that only
// [Keeper.Renew] can renew.
var Deferred = TTL{Granted: -1}

// answer handles a question on the leader, with one TTL for each ID.
func (k *Keeper) answer(ctx context.Context, q question, ids []int64) ([]TTL, error) {
	if q == askPromptRenewal {
		return k.renewPromptly(ctx, ids)
	}
	term, err := k.confirmLeadership(ctx)
	if err != nil {
		return nil, err
	}
	if q == askRenewal {
		return k.renew(ctx, term, ids)
	}
	ttls := make([]TTL, len(ids))
	err = k.withTimers(term, func(ts *timers) {
		for i, id := range ids {
			if t, found := ts.byID[id]; found {
				ttls[i] = TTL{Granted: t.ttl, Left: int64(max(time.Until(t.deadline), 0) / time.Second)}
			}
		}
	})
	return ttls, err
}

// renewPromptly extends the leases whose renewal needs nothing from the log.
func (k *Keeper) renewPromptly(ctx context.Context, ids []int64) ([]TTL, error) {
	applied := true
	term, err := k.leadDuring(func(term consensus.Term) (err error) {
		if k.withTimers(term, func(*timers) {}) != nil {
			// A new leader must first apply what earlier ones have decided.
			return k.cfg.Barrier.Wait(ctx)
		}
		_, applied, err = k.cfg.Barrier.Confirm(ctx, applyPatience)
		return err
	})
	if err != nil {
		return nil, err
	}
	if applied {
		k.startTimers(term)
	}
	ttls := make([]TTL, len(ids))
	return ttls, k.withTimers(term, func(ts *timers) {
		now := time.Now()
		for i, id := range ids {
			switch t, found := ts.byID[id]; {
			case !found && applied:
			case !found, t.expiring:
				ttls[i] = Deferred
			case t.checkpointed:
				ts.extend(t, t.full(), now)
				ttls[i] = Deferred
			default:
				ttls[i] = k.extend(ts, t, now)
			}
		}
	})
}

func (k *Keeper) extend(ts *timers, t *timer, now time.Time) TTL {
	ts.extend(t, t.full(), now)
	k.renewals.Inc()
	return TTL{Granted: t.ttl, Left: t.ttl}
}

// renew extends leases in a term whose leadership was just confirmed.
func (k *Keeper) renew(ctx context.Context, term consensus.Term, ids []int64) ([]TTL, error) {
	var (
		ttls         = make([]TTL, len(ids))
		expiring     []*recordpb.ExpiredLease
		checkpointed []int64
	)
	err := k.withTimers(term, func(ts *timers) {
		now := time.Now()
		for i, id := range ids {
			t, found := ts.byID[id]
			if !found {
				continue
			}
			if t.expiring {
				expiring = append(expiring, &recordpb.ExpiredLease{Id: id, Serial: t.serial})
				continue
			}
			ttls[i] = k.extend(ts, t, now)
			if t.checkpointed {
				checkpointed = append(checkpointed, id)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	if len(expiring) > 0 {
		// A client hears that its lease is gone only when it is. Repeating the
		// expiry is the simplest way to learn its outcome.
		if err := k.proposeExpiry(ctx, term, expiring); err != nil {
			return nil, err
		}
		return k.renew(ctx, term, ids)
	}
	if len(checkpointed) > 0 {
		restart := &recordpb.LeaseRestart{Ids: checkpointed}
		if err := k.propose(ctx, &recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Restart{Restart: restart}}); err != nil {
			return nil, err
		}
		// A later leader may have expired a lease ahead of the restart.
		for i, id := range ids {
			if !k.cfg.Table.Exists(id) {
				ttls[i] = TTL{}
			}
		}
	}
	return ttls, nil
}
