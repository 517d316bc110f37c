package lease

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
)

// standing is the leader's answer about one lease, in seconds. It is zero for a
// lease that does not exist.
type standing struct {
	granted, left int64
}

// answer handles a question on the leader, with one standing for each ID.
func (k *Keeper) answer(ctx context.Context, q question, ids []int64) ([]standing, error) {
	term, err := k.confirmLeadership(ctx)
	if err != nil {
		return nil, err
	}
	if q == askRenewal {
		return k.renew(ctx, term, ids)
	}
	standings := make([]standing, len(ids))
	err = k.withTimers(term, func(ts *timers) {
		for i, id := range ids {
			if t, found := ts.byID[id]; found {
				standings[i] = standing{granted: k.table.leases[id].ttl, left: int64(max(time.Until(t.deadline), 0) / time.Second)}
			}
		}
	})
	return standings, err
}

// renew extends leases in a term whose leadership was just confirmed.
func (k *Keeper) renew(ctx context.Context, term consensus.Term, ids []int64) ([]standing, error) {
	var (
		standings    = make([]standing, len(ids))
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
			lease := k.table.leases[id]
			ts.extend(t, lease.full(), now)
			standings[i] = standing{granted: lease.ttl, left: lease.ttl}
			k.table.counts.renewed.Add(1)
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
			if !k.table.Exists(id) {
				standings[i] = standing{}
			}
		}
	}
	return standings, nil
}
