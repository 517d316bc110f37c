package leasekeeper

import (
	"cmp"
	"context"
	"iter"
	"maps"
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
	deadlines := map[int64]time.Time{}
	k.cfg.Table.Read(func(leases iter.Seq2[int64, lease.Lease]) {
		for id := range leases {
			deadlines[id] = time.Time{}
			if k.timers != nil {
				deadlines[id] = k.timers.byID[id].deadline
			}
		}
	})
	return slices.SortedFunc(maps.Keys(deadlines), func(a, b int64) int {
		return cmp.Or(deadlines[a].Compare(deadlines[b]), cmp.Compare(a, b))
	}), nil
}
