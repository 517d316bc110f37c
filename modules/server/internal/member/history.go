package member

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/history"
	"github.com/rungkv/rung/modules/server/internal/cluster/join"
	"github.com/rungkv/rung/modules/server/internal/config"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// foundingIndex is the position at which every cluster begins, without an entry.
const foundingIndex = 1

func (r *replica) loadHistory(ctx context.Context, env *environment) (err error) {
	if err := r.checkOwnData(env.cfg); err != nil {
		return err
	}
	if !r.dir.HasHistory() && r.hasStarted() {
		joiner := join.Joiner{Client: env.peerDialer().Client()}
		for _, m := range r.state.Members.Current().Members {
			if m.ID != r.stamp.MemberID {
				joiner.Peers = append(joiner.Peers, m.PeerURLs...)
			}
		}
		if err := joiner.CheckReturning(ctx, r.stamp.ClusterID, r.stamp.MemberID); err != nil {
			return err
		}
	}
	byFlags := r.foundsAlone(env.cfg)
	r.history, err = history.New(history.Config{
		Self: r.stamp.MemberID, Store: r.dir, Empty: r.hasNoEntries, HasLeader: r.hasLeader, Stop: env.fail, Logger: env.logger,
		Voters: func() []consensus.ID { return r.machine.Position().Configuration.Voters },
		Log:    r.log, Position: r.machine.Position,
		Started: r.hasStarted, Awaited: r.awaitedFounders, Removed: r.departed, Names: r.names,
		Copy: r.putBack.pending.Load, OnAdmitted: r.putBack.admittedBy,
		Lone: func() bool { return byFlags && r.machine.Position().Configuration.Index <= foundingIndex },
	})
	return err
}

// foundingCheckInterval is the pause before each further look at the founders that have not started.
const foundingCheckInterval = 2 * time.Second

// watchFounding stops a member that was founded while it could not reach the cluster that its
// peers serve, and would show an empty store in that one's place. It does so until the
// first write, even if enough members were wiped to elect a leader. After that only the
// operator can choose between the two clusters' data.
func (r *replica) watchFounding(ctx context.Context, env *environment) error {
	cluster := r.state.Members.Current()
	var founders []membership.Founder
	for _, m := range cluster.Members {
		founders = append(founders, membership.Founder{Name: m.Name, PeerURLs: m.PeerURLs})
	}
	// The IDs of a cluster that was restored, forced or founded in place do not follow from its token.
	// Its members wait for their peers to join them.
	if !r.isEmpty() || !r.foundedBy(env.cfg, founders) {
		return nil
	}
	// A member that was stopped for this must not take a write each time that it is restarted.
	if r.hasStarted() {
		if _, err := r.checkFounded(ctx, env); err != nil {
			return err
		}
	}
	env.run(func(ctx context.Context) {
		for again := true; again && wake.Sleep(ctx, foundingCheckInterval) == nil; {
			var err error
			if again, err = r.checkFounded(ctx, env); err != nil {
				env.fail(err)
			}
		}
	})
	return nil
}

// checkFounded asks the founders that have not started which cluster they serve. They come
// from the state, because discovery runs only at the first start.
func (r *replica) checkFounded(ctx context.Context, env *environment) (again bool, err error) {
	joiner := env.joiner()
	joiner.Peers = nil
	for _, m := range r.state.Members.Current().Members {
		if !m.Started && m.Name != "" && m.ID != r.stamp.MemberID {
			joiner.Peers = append(joiner.Peers, m.PeerURLs...)
		}
	}
	if len(joiner.Peers) == 0 || !r.isEmpty() {
		return false, nil
	}
	err = joiner.CheckFounded(ctx, r.stamp.ClusterID)
	if err != nil && !r.mayHaveUnappliedWrite() && r.isEmpty() {
		return false, err
	}
	return true, nil
}

// mayHaveUnappliedWrite is needed because a crash can take the state back before an acknowledged write.
func (r *replica) mayHaveUnappliedWrite() bool {
	for next, last := r.machine.Position().Index+1, r.log.Bounds().Last; next <= last; next++ {
		if records, err := r.log.Records(next, next+1, 0); err != nil || records[0].Kind == consensus.KindCommand && len(records[0].Data) > 0 {
			return true
		}
	}
	return false
}

func (r *replica) isEmpty() bool {
	return move.IsEmpty(r.state.Keys.Revision(), r.state.Leases, r.state.Auth)
}

// onNodeFailure stops the member, and for good if its log has lost entries. The
// node must not wait for the disk.
func (r *replica) onNodeFailure(env *environment) func(error) {
	lost := make(chan error, 1)
	env.onStop(func() error {
		if len(lost) > 0 {
			r.history.GiveUp(<-lost)
		}
		return nil
	})
	return func(err error) {
		if errors.Is(err, consensus.ErrLostEntries) && len(lost) == 0 {
			lost <- err
			err = fmt.Errorf("%w; %w", err, r.dir.Superseded())
		}
		env.fail(err)
	}
}

// foundsAlone reports whether this member's flags give its cluster ID to a cluster
// of one. They do not after a restore or --force-new-cluster.
func (r *replica) foundsAlone(cfg *config.Config) bool {
	return r.foundedBy(cfg, []membership.Founder{{Name: cfg.Name, PeerURLs: cfg.AdvertisePeerURLs.Strings()}})
}

func (r *replica) foundedBy(cfg *config.Config, founders []membership.Founder) bool {
	cluster, err := membership.Founding(cfg.InitialClusterToken, founders)
	return err == nil && cluster.ClusterID == r.stamp.ClusterID
}

// awaitedFounders returns the founders that have not started. It returns none until the
// state shows this member's own start, because a crash may have taken the state back to
// the founding.
func (r *replica) awaitedFounders() (ids []consensus.ID) {
	cluster := r.state.Members.Current()
	if self, _ := cluster.Member(r.stamp.MemberID); !self.Started {
		return nil
	}
	for _, m := range cluster.Members {
		if !m.Started && m.Name != "" {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

func (r *replica) names() map[consensus.ID]string {
	names := map[consensus.ID]string{}
	for _, m := range r.state.Members.Current().Members {
		names[m.ID] = m.Name
	}
	return names
}

func (r *replica) others() []consensus.ID {
	ids := slices.Collect(maps.Keys(r.state.Members.Current().PeerURLs(r.machine.Position().Configuration)))
	return slices.DeleteFunc(ids, func(id consensus.ID) bool { return id == r.stamp.MemberID })
}

func (r *replica) hasNoEntries() bool { return r.log.Bounds().Last <= foundingIndex }

// hasStarted reports whether this member has announced itself in an earlier run.
// A founder that was killed may have that in its log alone.
func (r *replica) hasStarted() bool {
	self, _ := r.state.Members.Current().Member(r.stamp.MemberID)
	return self.Started || r.machine.Position().Index == foundingIndex && !r.hasNoEntries()
}
