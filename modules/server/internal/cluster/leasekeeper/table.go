package leasekeeper

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
)

// observer keeps the timers in step with the table.
type observer struct{ *Keeper }

func (o observer) Loaded() { o.timers = nil }

func (o observer) Started(id int64, l lease.Lease) {
	if o.timers != nil {
		o.timers.start(id, l, time.Now(), 0)
	}
}

func (o observer) Ended(id int64) {
	if o.timers != nil {
		o.timers.stop(id)
	}
}

// startTimers gives every lease a timer for the term, unless that is done.
func (k *Keeper) startTimers(term consensus.Term) {
	k.cfg.Table.Read(func(leases iter.Seq2[int64, lease.Lease]) {
		if k.timers != nil && k.timers.term >= term {
			return
		}
		k.timers = &timers{term: term, interval: k.cfg.CheckpointInterval, byID: map[int64]*timer{}, sooner: k.wake}
		now := time.Now()
		for id, l := range leases {
			k.timers.start(id, l, now, k.cfg.Election)
		}
	})
}

// dropTimers frees the timers of terms before the given one. Those of the
// present term stay, since their decisions could still apply.
func (k *Keeper) dropTimers(before consensus.Term) {
	k.cfg.Table.Read(func(iter.Seq2[int64, lease.Lease]) {
		if k.timers != nil && k.timers.term < before {
			k.timers = nil
		}
	})
}

// withTimers calls use under the table's lock, if the timers are that term's.
func (k *Keeper) withTimers(term consensus.Term, use func(*timers)) error {
	err := errNotLeading
	k.cfg.Table.Read(func(iter.Seq2[int64, lease.Lease]) {
		if k.timers != nil && k.timers.term == term {
			use(k.timers)
			err = nil
		}
	})
	return err
}

// List returns the IDs of all leases, after a read barrier: by deadline on the
// leader, as etcd does, and in ascending order elsewhere.
func (k *Keeper) List(ctx context.Context) ([]int64, error) {
	if err := k.cfg.Barrier.Wait(ctx); err != nil {
		return nil, err
	}
	type ending struct {
		id   int64
		left time.Duration
	}
	var endings []ending
	ids := make([]int64, 0, k.cfg.Table.Len())
	k.cfg.Table.Read(func(leases iter.Seq2[int64, lease.Lease]) {
		if k.timers == nil {
			for id := range leases {
				ids = append(ids, id)
			}
			return
		}
		now := time.Now()
		endings = make([]ending, len(k.timers.queue))
		for i, t := range k.timers.queue {
			endings[i] = ending{t.id, t.deadline.Sub(now)}
		}
	})
	slices.Sort(ids)
	slices.SortFunc(endings, func(a, b ending) int { return cmp.Or(cmp.Compare(a.left, b.left), cmp.Compare(a.id, b.id)) })
	for _, e := range endings {
		ids = append(ids, e.id)
	}
	return ids, nil
}
