package member

import (
	"slices"

	"github.com/rungkv/rung/modules/server/internal/base/metrics"
)

func trackMetrics(env *environment, r *replica) {
	keys := r.state.Keys
	env.metrics.Registerer().MustRegister(r.network)
	env.metrics.Registerer().MustRegister(slices.Concat(
		keys.Collectors(), r.state.Leases.Collectors(), r.machine.Collectors(), r.watches.Collectors(), r.barrier.Collectors(),
	)...)
	env.metrics.Track(metrics.State{
		MemberID:         r.stamp.MemberID.String,
		ClusterVersion:   func() string { return r.state.Members.ClusterVersion().Series() },
		IsLeader:         r.isLeader,
		HasLeader:        r.hasLeader,
		IsLearner:        r.isLearner,
		CommittedIndex:   func() uint64 { return uint64(r.node.Status().Commit) },
		AppliedIndex:     func() uint64 { return uint64(r.machine.Position().Index) },
		ProposalsPending: func() int64 { return int64(r.proposer.Pending()) },
		QuotaBytes:       func() int64 { return env.cfg.QuotaBytes },
		DBSize:           func() int64 { return r.machine.DatabaseSize().Allocated },
		DBSizeInUse:      func() int64 { return r.machine.DatabaseSize().InUse },
		QuotaUsed:        r.machine.QuotaUsed,
		BackendSize:      func() int64 { return r.machine.Size().Allocated },
		Keys:             keys.KeyCount,
		CurrentRevision:  keys.Revision,
		CompactRevision:  keys.CompactRevision,
		Watchers:         func() int64 { return r.watches.Stats().Watchers },
		WatchStreams:     func() int64 { return r.watches.Stats().Streams },
		SlowWatchers:     func() int64 { return r.watches.Stats().SlowWatchers },
		AuthRevision:     func() uint64 { return r.state.Auth.View().Revision() },
		EventsSent:       func() int64 { return r.watches.Stats().EventsSent },
	})
}
