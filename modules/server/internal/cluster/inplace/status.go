package inplace

import (
	"cmp"
	"context"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/admin"
)

// Describe adds the nodes to a status, which is empty if this node has no copy running.
func (n *Node) Describe(ctx context.Context, s *admin.Status) {
	etcd, own := n.cluster(ctx), n.report()
	if own.Barred || own.Finished {
		etcd.Members = nil // etcd may be down, and its members are Rung's
		for _, m := range s.Members {
			etcd.Members = append(etcd.Members, member{ID: consensus.ID(m.ID), Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs})
		}
	}
	if s.Move == nil {
		s.ClusterID, s.Reporter = admin.ID(etcd.ID), admin.ID(own.Member)
		s.Move = &admin.MoveStatus{Phase: admin.MoveSwapping, SourceID: admin.ID(etcd.ID)}
	}
	s.Move.Source, s.Move.InPlace = nil, true
	for _, found := range n.survey(ctx, etcd.Members) {
		s.Move.Nodes = append(s.Move.Nodes, found.describe())
	}
	slices.SortStableFunc(s.Move.Nodes, func(a, b admin.Node) int { return cmp.Compare(a.Name, b.Name) })

	copies := s.Move.Phase == admin.MoveSeeding || s.Move.Phase == admin.MoveFollowing
	if copies && !own.Barred && anyRunsEtcd(s) {
		s.Move.Phase = admin.MoveSwapping
	}
	if len(s.Move.Nodes) == 0 && own.Problem != "" {
		s.Move.Problems = append(s.Move.Problems, own.Problem)
	}
	s.NextStep = s.Advice()
}

// Swapping returns a status that says what is missing, or nil if this node has a copy
// and no node runs plain etcd.
func (n *Node) Swapping(ctx context.Context, copied bool) *admin.Status {
	s := new(admin.Status)
	n.Describe(ctx, s)
	if copied && !anyRunsEtcd(s) {
		return nil
	}
	return s
}

func anyRunsEtcd(s *admin.Status) bool {
	return slices.ContainsFunc(s.Move.Nodes, func(node admin.Node) bool { return node.Runs == admin.RunsEtcd })
}

func (n surveyed) describe() admin.Node {
	node := admin.Node{
		ID: admin.ID(n.ID), Name: n.Name, PeerURLs: n.PeerURLs, ClientURLs: n.ClientURLs, Learner: n.Learner,
		Runs: n.runs, EtcdVersion: n.version, CanSwapBack: n.runs == admin.RunsEtcd,
	}
	if r := n.report; r != nil && !r.Finished {
		node.EtcdVersion, node.CanSwapBack, node.Problem = r.EtcdVersion, !r.Barred, r.Problem
	}
	return node
}
