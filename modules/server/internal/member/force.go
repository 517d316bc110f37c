package member

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/raftlog"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/replay"
)

// forceOnce carries out --force-new-cluster, unless the previous start had it too.
// A flag that is left in a unit file would otherwise take the member out of its
// cluster at each restart, and so would one in a file that joiners share.
func forceOnce(ctx context.Context, env *environment, dir *datadir.Dir) error {
	switch path, again := dir.Forced(); {
	case !env.cfg.ForceNewCluster:
	case dir.Empty():
		env.logger.Warn("--force-new-cluster has no effect, because the data directory is empty", "data-dir", dir.Path())
	case again:
		env.logger.Warn("--force-new-cluster is ignored, because the previous start had it too; remove it. "+
			"To force another new cluster, stop this member and delete the file", "file", path)
	default:
		if err := forceNewCluster(ctx, env, dir); err != nil {
			return fmt.Errorf("--force-new-cluster: %w", err)
		}
	}
	return dir.SetForced(env.cfg.ForceNewCluster)
}

func forceNewCluster(ctx context.Context, env *environment, dir *datadir.Dir) error {
	driver, noBackend := env.engines.Backend(dir.Stamp().Backend)
	module, noModule := env.engines.Module(dir.Stamp().Consensus)
	if err := errors.Join(noBackend, noModule); err != nil {
		return err
	}
	log, err := raftlog.Open(dir.LogPath(), raftlog.Options{Files: dir.Files()})
	if err != nil {
		return err
	}
	clusterID := rand.Uint64N(math.MaxUint64) + 1
	forced, err := replay.ForceNewCluster(ctx, env.release, replay.Log{Dir: dir, Records: log, Module: module}, driver, clusterID, env.host.Now().UnixMicro())
	if err := errors.Join(err, log.Close()); err != nil {
		return err
	}
	if err := dir.MarkOriginal(); err != nil { // a copy needs no second jump
		return err
	}
	env.logger.Warn("forced a new cluster of this member alone; remove --force-new-cluster, and add the other members with empty data directories",
		"cluster-id", fmt.Sprintf("%x", clusterID), "former-cluster-id", fmt.Sprintf("%x", forced.Former.ClusterID),
		"former-revision", forced.Revision, "revision", forced.Store.Revision, "compact-revision", forced.Store.CompactRevision,
		"applied-from-the-log", forced.Tail.String())

	// As in etcd, the member keeps its peer URLs: the flag is ignored after the first
	// start, and may be older than they are.
	if urls, err := membership.NormalizeURLs(env.cfg.AdvertisePeerURLs.Strings()); err == nil && !slices.Equal(urls, forced.Self.PeerURLs) {
		env.logger.Warn("this member is listed with other peer URLs than it advertises; if it has moved, update them before you add a member",
			"listed", strings.Join(forced.Self.PeerURLs, ","),
			"command", fmt.Sprintf("etcdctl member update %s --peer-urls=%s", forced.Self.ID, strings.Join(urls, ",")))
	}
	return nil
}

// checkForceFinished refuses a state whose cluster is not the stamp's.
func (r *replica) checkForceFinished() error {
	if stored := r.state.Members.Current().ClusterID; stored != r.stamp.ClusterID {
		return fmt.Errorf("data directory %s belongs to cluster %x and its state to cluster %x, as after an interrupted --force-new-cluster: "+
			"start with that flag again to finish it", r.dir.Path(), r.stamp.ClusterID, stored)
	}
	return nil
}
