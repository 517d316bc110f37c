package replay

import (
	"context"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// Forced describes the cluster that [ForceNewCluster] made.
type Forced struct {
	Tail Tail
	// Former is the old cluster, after the whole log.
	Former *membership.State
	// Self is the only member of the new one.
	Self membership.Member
	// Revision is the last of the old cluster that the member had, and Store is the
	// new cluster's after its jump.
	Revision int64
	Store    mvcc.Summary
}

// ForceNewCluster applies the whole log, and makes the member the only one of a
// cluster with a new ID. It can be killed at any point and called again. It
// refuses one of several members that have just been restored, because a flag that
// was left from an earlier recovery would part it from the others.
//
// The revision jumps past those that only the lost members had, to where the time says.
//
// The stamp gets the ID first, so that the old members refuse this one before it
// applies an entry that they may replace. The state gets it last, with the new
// list of members. While the two differ the work is unfinished.
func ForceNewCluster(ctx context.Context, binary release.Binary, log Log, driver backend.Driver, clusterID uint64, unixMicros int64) (forced Forced, err error) {
	err = inPlace(ctx, binary, log, driver, func(s state, tail Tail) error {
		if members := len(s.Members.Current().Members); members > 1 && !log.Dir.HasRun() {
			return fmt.Errorf("data directory %s was made for one of %d members and has never been started, so the flag would split a new cluster. "+
				"Start without the flag. If this member is to be alone, then start it again with the flag", log.Dir.Path(), members)
		}
		if err := log.Dir.SetClusterID(clusterID); err != nil {
			return err
		}
		failpoint.Reach("force-stamped")
		if err := s.applyLog(ctx, log, tail.Last); err != nil {
			return err
		}
		at, err := s.machine.Sync()
		if err != nil {
			return err
		}
		if err := log.Records.Compact(at.Index); err != nil {
			return err
		}
		failpoint.Reach("force-replayed")
		forced = Forced{Tail: tail, Former: s.Members.Current(), Revision: s.Keys.Revision()}
		self := log.Dir.Stamp().MemberID
		if err := s.allowGaps(binary, log.Dir, self); err != nil {
			return err
		}
		if err := s.jump(unixMicros); err != nil {
			return err
		}
		forced.Store = s.Keys.Summary()
		return s.machine.Update(func(b backend.Batch) (err error) {
			if forced.Self, err = membership.KeepOnly(b, self, clusterID, at.Index); err != nil {
				return err
			}
			if err := s.disarmOthers(b, self); err != nil {
				return err
			}
			return machine.KeepOnly(b, self, at)
		})
	})
	if err == nil {
		failpoint.Reach("force-finished")
	}
	return forced, err
}

// allowGaps raises the cluster version to the first that has gaps, if the member would
// raise it anyway as soon as it is alone. The jump then costs no history.
func (s state) allowGaps(binary release.Binary, dir *datadir.Dir, self consensus.ID) error {
	cluster := s.Members.Current()
	own, listed := cluster.Version.Member(self)
	if !binary.Has(release.RevisionGaps) || s.Members.Enabled(release.RevisionGaps) ||
		cluster.Version.Held || cluster.Version.Downgrading || !listed || own.Migrating != 0 {
		return nil
	}
	target, _ := binary.Catalogue().Since(release.RevisionGaps)
	if dir.StorageVersion().Less(target) {
		if err := dir.SetStorageVersion(target); err != nil {
			return err
		}
	}
	return s.machine.Update(func(b backend.Batch) error {
		if err := membership.ResetVersion(b, target, cluster.Generation); err != nil {
			return err
		}
		return s.Members.Writer().Load(b)
	})
}

// jump skips the revisions that clients may have seen on the lost members. A copy of
// another cluster has to keep that one's revisions, and will get the rest from it.
func (s state) jump(unixMicros int64) error {
	moving := s.Move.Current()
	if !moving.Phase.Owns() && !moving.Phase.Replays() {
		return nil
	}
	if moving.Phase.Replays() || moving.Phase == move.AwaitingRestore {
		err := s.machine.Update(func(b backend.Batch) error {
			return s.Move.Writer().Detach(b, "--force-new-cluster has skipped revisions, which the source cannot follow")
		})
		if err != nil {
			return err
		}
	}
	return s.machine.UpdateKeys(func(keys *mvcc.Writer) error {
		keys.Jump(mvcc.JumpTarget(keys.Revision(), unixMicros))
		if !s.Members.Enabled(release.RevisionGaps) {
			keys.DropGaps()
		}
		return nil
	})
}

// disarmOthers drops the alarms about members that are gone. If this one is over
// its quota too, its next write raises that alarm again.
func (s state) disarmOthers(b backend.Batch, self consensus.ID) error {
	for _, a := range s.Alarms.All() {
		// A CORRUPT alarm with no member says that the members differ, not which is wrong.
		if a.Member == self || a.Member == 0 {
			continue
		}
		if _, err := s.Alarms.Writer().Apply(b, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: uint64(a.Member), Alarm: a.Type}); err != nil {
			return err
		}
	}
	return nil
}
