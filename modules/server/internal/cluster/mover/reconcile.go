package mover

import (
	"context"
	"errors"
	"maps"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// This file copies what a watch of the source does not show.

const leasesPerCommand = 10000

// leasePoller returns a task that asks the source once for each lease's time.
func (l *leader) leasePoller() func(context.Context, move.State) error {
	known := map[int64]int64{}
	return l.withSource(func(ctx context.Context, s move.State, m *source.Member) error {
		if _, err := l.checkProgress(ctx, s, m); err != nil {
			return err
		}
		ids, err := m.Leases(ctx)
		if err != nil {
			return err
		}
		stored, ttls := l.cfg.State.Leases.TTLs(), make(map[int64]int64, len(ids))
		for _, id := range ids {
			if stored[id] != 0 && stored[id] != move.AssumedTTL {
				known[id] = stored[id]
			} else if known[id] == 0 {
				reply, err := m.Lease.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: id})
				if err != nil {
					return err
				}
				known[id] = reply.GrantedTTL
			}
			if known[id] > 0 {
				ttls[id] = known[id]
			}
		}
		known = ttls
		return l.storeLeases(ctx, s.Stamp, ttls)
	})
}

// storeLeases makes the leases those with the given times.
func (l *leader) storeLeases(ctx context.Context, at move.Stamp, ttls map[int64]int64) error {
	stored := l.cfg.State.Leases.TTLs()
	var differing []int64
	for id, ttl := range ttls {
		if stored[id] != ttl {
			differing = append(differing, id)
		}
		delete(stored, id)
	}
	for ids := range slices.Chunk(slices.AppendSeq(differing, maps.Keys(stored)), leasesPerCommand) {
		change := new(recordpb.MoveLeases)
		for _, id := range ids {
			if ttl := ttls[id]; ttl > 0 {
				change.Set = append(change.Set, &recordpb.LeaseGrant{Id: id, Ttl: ttl})
			} else {
				change.Drop = append(change.Drop, id)
			}
		}
		if err := l.propose(ctx, at, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Leases{Leases: change}}); err != nil {
			return err
		}
	}
	return nil
}

var errAuthDiffers = errors.New("the source's users and roles have changed, and the copy has yet to take them")

func (l *leader) checkAuth(ctx context.Context, m *source.Member) error {
	ctx, cancel := l.bounded(ctx)
	defer cancel()
	reply, err := m.Auth.AuthStatus(ctx, new(pb.AuthStatusRequest))
	if own := l.cfg.State.Auth.View(); err == nil && (reply.Enabled != own.Enabled() || max(reply.AuthRevision, 1) != own.Revision()) {
		return errAuthDiffers
	}
	return err
}

// pollAuth takes a snapshot after each change, since nothing else shows the
// passwords' hashes.
func (l *leader) pollAuth(ctx context.Context, s move.State) error {
	m, err := l.pick(ctx, s)
	if err != nil {
		return err
	}
	if err := l.checkAuth(ctx, m); !errors.Is(err, errAuthDiffers) {
		return err
	}
	// A source that has been restored must not take the copy's users back with it.
	if err := l.checkContinuity(ctx, s, m); err != nil {
		return err
	}
	return l.withSnapshot(ctx, m, func(int64, int64) {}, func(snapshot *backup.Reader) error { return l.storeAuth(ctx, s.Stamp, snapshot) })
}

func (l *leader) storeAuth(ctx context.Context, at move.Stamp, snapshot *backup.Reader) error {
	users, err := snapshot.Auth(ctx)
	if err != nil {
		return err
	}
	return l.propose(ctx, at, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Auth{Auth: move.Auth(users)}})
}

func (l *leader) pollCompaction(ctx context.Context, s move.State, m *source.Member) error {
	compacted, err := m.Compaction(ctx, max(l.cfg.State.Keys.CompactRevision(), 1))
	if err != nil || compacted == 0 {
		return err
	}
	if err := l.checkContinuity(ctx, s, m); err != nil {
		return err
	}
	return l.Compacted(ctx, s.Stamp, compacted)
}

// Compacted compacts the copy where the source has, if it has come so far.
func (a *Agent) Compacted(ctx context.Context, at move.Stamp, revision int64) error {
	return a.propose(ctx, at, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Compacted{Compacted: revision}})
}

// liftFences disarms the fences of attempts that are over. One may land long after
// its attempt was aborted.
func (l *leader) liftFences(ctx context.Context, s move.State, m *source.Member) error {
	_, err := l.otherAlarms(ctx, s, m)
	return err
}

// otherAlarms is liftFences, and returns the alarms that remain.
func (l *leader) otherAlarms(ctx context.Context, s move.State, m *source.Member) (others []*pb.AlarmMember, err error) {
	alarms, err := m.Alarms(ctx)
	for _, a := range alarms {
		if a.Alarm == pb.AlarmType_CORRUPT && s.Lifts(l.cfg.ClusterID, move.Fence(a.MemberID)) {
			err = errors.Join(err, m.Lift(ctx, a.MemberID))
		} else {
			others = append(others, a)
		}
	}
	return others, err
}

func (l *leader) fenceForGood(ctx context.Context, _ move.State, m *source.Member) error {
	return m.Fence(ctx, uint64(move.FinalFence(l.cfg.ClusterID)))
}
