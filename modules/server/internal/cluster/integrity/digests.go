package integrity

import (
	"context"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

func (c *Checker) askDigests(ctx context.Context, timeout time.Duration) answers {
	return c.ask(ctx, question{}, timeout)
}

func (all answers) digests() votes {
	cast := votes{}
	for member, a := range all {
		if a.Digest != nil {
			cast[member] = *a.Digest
		}
	}
	return cast
}

// compareDigests compares the members' digests while this member leads, and orders the
// scans that the answers call for.
func (c *Checker) compareDigests(ctx context.Context, scans chan scan) {
	known := followers{}
	for tick := time.Tick(digestInterval); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		if !c.IsLeader() || len(c.State.Members.Current().Members) == 1 {
			clear(known)
			continue
		}
		var all answers
		c.judge(ctx, tieRounds, func() votes {
			all = c.askDigests(ctx, digestInterval)
			return all.digests()
		})
		if c.named(c.Self) {
			c.stepDown(ctx, all)
		}
		for member := range all {
			if _, missed := c.missed.LoadAndDelete(member); missed {
				delete(known, member)
			}
		}
		next, due := known.update(all, c.Self)
		if c.State.Alarms.Raised(pb.AlarmType_CORRUPT) {
			c.alarmed.Store(true)
		} else if c.alarmed.Swap(false) {
			next.urgent, due = true, true
		}
		if due {
			order(scans, next)
		}
	}
}

// stepDown keeps wrong data out of the snapshots that a leader sends. Its successor has
// answered and has no alarm, or two such members would pass the leadership to and fro.
func (c *Checker) stepDown(ctx context.Context, all answers) {
	members := c.State.Members.Current().Members
	successor := slices.IndexFunc(members, func(m membership.Member) bool {
		_, answered := all[m.ID]
		return answered && !m.Learner && !c.named(m.ID)
	})
	if successor < 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 5*digestInterval)
	defer cancel()
	if err := c.Transfer(ctx, members[successor].ID); err != nil {
		c.Logger.Debug("a member whose data differs could not hand over the leadership", "error", err)
	}
}

// followers is what the leader last learned from each of the others.
type followers map[consensus.ID]follower

type follower struct {
	// loads are the member's and the leader's.
	loads [2]load
	// offset is how far the member's running sum is from the leader's. It stays
	// the same while the loads do. Revision is where it was measured, or zero.
	offset   uint64
	revision int64
}

// update returns the scan that the answers call for, if any.
func (known followers) update(all answers, leader consensus.ID) (next scan, due bool) {
	own := all[leader]
	for member, a := range all {
		if member == leader || !a.understood() {
			continue
		}
		before, now := known[member], follower{loads: [2]load{a.Load, own.Load}}
		if a.Digest != nil && own.Digest != nil {
			now.offset, now.revision = a.ChangeSum-own.ChangeSum, own.Digest.Revision
		}
		switch {
		case now.loads != before.loads, before.revision == 0 && now.revision != 0:
			due = true
		case now.revision == 0:
			continue
		case now.offset != before.offset:
			next, due = scan{urgent: true, since: before.revision}, true
		}
		known[member] = now
	}
	return next, due
}
