package control

import (
	"cmp"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/peerstatus"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

// maxHealthyLag is the number of entries by which a healthy member may trail.
// Reports are not taken at one instant, so a busy cluster always shows some lag.
const maxHealthyLag = 1000

// observation is everything that a status is made from.
type observation struct {
	self consensus.ID
	// current is false if the state is known not to be up to date.
	current  bool
	state    *membership.State
	raft     consensus.Configuration
	reports  map[consensus.ID]peerstatus.Report
	alarms   []alarm.Alarm
	revision int64
}

func (o observation) status() *admin.Status {
	v, leader := o.state.Version, o.leader()
	s := &admin.Status{
		ClusterID: admin.ID(o.state.ClusterID), Reporter: admin.ID(o.self), Quorum: o.current && leader != 0,
		ClusterVersion: v.Cluster, Ceiling: v.Ceiling(), Phase: v.Phase(), Held: v.Held, Downgrading: v.Downgrading,
		Revision: o.revision,
	}
	for _, a := range o.alarms {
		s.Alarms = append(s.Alarms, admin.Alarm{Type: admin.AlarmType(a.Type.String()), Member: admin.ID(a.Member)})
	}
	var head consensus.Index
	for _, r := range o.reports {
		head = max(head, r.Applied)
	}
	healthyVoters := 0
	for _, m := range o.state.Members {
		member := o.member(m, leader, head)
		if member.Healthy && o.votes(m.ID) {
			healthyVoters++
		}
		s.Members = append(s.Members, member)
	}
	for i, m := range s.Members {
		remaining := healthyVoters
		if m.Healthy && o.votes(consensus.ID(m.ID)) {
			remaining--
		}
		s.Members[i].SafeToStop = s.Quorum && remaining >= o.majority()
	}
	slices.SortStableFunc(s.Members, func(a, b admin.Member) int { return cmp.Compare(a.Name, b.Name) })
	s.Backup = o.backup(leader)
	s.NextStep = s.Advice()
	return s
}

func (o observation) votes(id consensus.ID) bool { return o.raft.Role(id) == consensus.Voter }

func (o observation) majority() int { return len(o.raft.Voters)/2 + 1 }

// leader returns the reachable member that a majority follows, or zero.
func (o observation) leader() consensus.ID {
	followers := map[consensus.ID]int{}
	for id, r := range o.reports {
		if o.votes(id) {
			followers[r.Leader]++
		}
	}
	for id, n := range followers {
		if n >= o.majority() && o.reports[id].Leader == id {
			return id
		}
	}
	return 0
}

func (o observation) member(m membership.Member, leader consensus.ID, head consensus.Index) admin.Member {
	v := o.state.Version
	recorded, _ := v.Member(m.ID)
	out := admin.Member{
		ID: admin.ID(m.ID), Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, Role: o.role(m, leader),
		Backend: m.Backend, Consensus: m.Consensus,
		BinaryVersion: recorded.Range.Newest, OldestVersion: recorded.Range.Oldest,
	}
	r, reachable := o.reports[m.ID]
	if recorded.Migrating != 0 && out.Role != admin.Unstarted {
		out.Migration = &admin.Migration{Percent: r.Percent, Scanned: r.Scanned, Total: r.Total}
	}
	if !reachable {
		return out
	}
	out.Reachable, out.Backend, out.Consensus, out.Problem = true, r.Backend, r.Consensus, r.Problem
	out.CheckedBytes = r.Surveyed
	out.BinaryVersion, out.OldestVersion = r.Range.Newest, r.Range.Oldest
	out.ClusterVersion, out.StorageVersion = r.Cluster, r.Storage
	out.StartedAt, out.Applied, out.Lag = r.StartedAt, r.Applied, uint64(head-r.Applied)
	out.Quota = (*admin.Quota)(r.Quota)
	out.Healthy = leader != 0 && r.Leader == leader && r.Announced && out.Lag <= maxHealthyLag
	out.Settled = v.Settled(m.ID, r.Progress)
	return out
}

func (o observation) role(m membership.Member, leader consensus.ID) admin.Role {
	switch {
	case m.ID == leader:
		return admin.Leader
	case holdsNoData(o.state, m):
		return admin.Unstarted
	case m.Learner:
		return admin.Learner
	case !o.votes(m.ID):
		return admin.Joining
	default:
		return admin.Follower
	}
}
