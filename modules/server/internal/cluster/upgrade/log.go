package upgrade

import (
	"context"
	"slices"
	"strings"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

// watchAndLog logs each change of the version state, until ctx ends. It has its own
// goroutine because the agent's may spend minutes in a migration.
func (a *Agent) watchAndLog(ctx context.Context, before *membership.State, changed <-chan struct{}) {
	var warned string
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		var now *membership.State
		now, changed = a.cfg.Members.Watch()
		a.logChanges(before.Version, now.Version)
		if skew := describeSkew(now); skew != warned {
			if warned = skew; skew != "" {
				a.cfg.Logger.Warn("version skew: members run different releases, so the cluster runs at the lowest",
					"cluster_version", now.Version.Cluster, "members", skew)
			}
		}
		before = now
	}
}

func (a *Agent) logChanges(before, now version.State) {
	log := a.cfg.Logger
	if from, to := before.Cluster, now.Cluster; from != to {
		enabled, disabled := a.cfg.Catalogue.Changes(from, to)
		log.Info("cluster version changed", "from", from, "to", to, "enabled", clusterWide(enabled), "disabled", clusterWide(disabled))
		if !from.IsZero() && from.Less(to) {
			failpoint.Reach("raise-committed")
		}
	} else if before.Raise.Open() && before.Raise != now.Raise {
		log.Info("raise abandoned", "target", before.Raise.Target)
	}
	if now.Raise.Open() && now.Raise != before.Raise {
		log.Info("raise opened", "target", now.Raise.Target)
	}
	switch {
	case now.Held && !before.Held:
		log.Info("cluster version held", "cluster_version", now.Cluster)
	case before.Held && !now.Held:
		log.Info("hold released", "cluster_version", now.Cluster)
	}
	switch {
	case now.Downgrading && !before.Downgrading:
		log.Info("downgrade enabled", "target", now.Cluster)
	case before.Downgrading && !now.Downgrading:
		log.Info("downgrade ended", "cluster_version", now.Cluster)
		if !slices.ContainsFunc(now.Members, func(m version.Member) bool { return now.Cluster.Less(m.Range.Newest) }) {
			log.Info("the cluster has been downgraded", "cluster_version", now.Cluster) // tools wait for these words
		}
	}
}

// clusterWide returns the features that follow the cluster version. It never returns nil,
// which would be logged as null.
func clusterWide(features []version.Feature) []version.Feature {
	kept := []version.Feature{}
	for _, f := range features {
		if release.FollowsCluster(f) {
			kept = append(kept, f)
		}
	}
	return kept
}

// describeSkew lists each member's release, or nothing if they are equal.
func describeSkew(s *membership.State) string {
	if !s.Version.Mixed() {
		return ""
	}
	var parts []string
	for i, m := range s.Members {
		if r := s.Version.Members[i].Range; !r.IsZero() {
			parts = append(parts, m.String()+"="+r.Newest.String())
		}
	}
	slices.Sort(parts)
	return strings.Join(parts, ",")
}
