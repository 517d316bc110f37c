// Package membership is the replicated list of members, together with the
// state of their version negotiation.
//
// # Invariants
//
//   - State.Members and State.Version.Members hold the same IDs in one order.
//   - An ID is never used twice: a removed one is remembered for good, so no
//     command or connection of a removed member can pass for a later member's.
//   - No two members share a peer URL, and at least one member votes.
//   - What Apply stores depends only on the state and the command.
package membership

import (
	"cmp"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
)

// State is the cluster at one point in the log. Neither it nor any slice in it
// is ever modified.
type State struct {
	ClusterID uint64
	// Members is sorted by ID.
	Members []Member
	// Removed is sorted by ID, and keeps only that and the peer URLs.
	Removed []Member
	Version version.State
	// Generation is the round of the last offline migration.
	Generation uint64
}

// Member is one member of the cluster.
type Member struct {
	ID consensus.ID
	// Name is empty until an added member has started.
	Name                 string
	PeerURLs, ClientURLs []string
	// Learner is the operator's choice. Raft also treats a new voter as a
	// learner until it has caught up.
	Learner bool
	// Started says that it has announced itself, and so has held data.
	Started   bool
	Backend   backend.Name
	Consensus consensus.Name
}

// String names the member for an operator.
func (m Member) String() string { return cmp.Or(m.Name, m.ID.String()) }

// Proto returns the member as etcd's API has it.
func (m Member) Proto() *etcdserverpb.Member {
	return &etcdserverpb.Member{
		ID: uint64(m.ID), Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, IsLearner: m.Learner,
	}
}

// Member looks a member up by ID.
func (s *State) Member(id consensus.ID) (Member, bool) {
	i, found := s.search(id)
	if !found {
		return Member{}, false
	}
	return s.Members[i], true
}

// Named looks a member up by name.
func (s *State) Named(name string) (Member, bool) {
	return s.find(func(m Member) bool { return m.Name == name })
}

// IsRemoved reports whether id was once a member and is no longer.
func (s *State) IsRemoved(id consensus.ID) bool {
	_, found := slices.BinarySearchFunc(s.Removed, id, compareID)
	return found
}

// Gone reports whether a removed member has left Raft's configuration too.
// Until then it must keep running and stay connected: its vote may be needed
// to commit its own removal.
func (s *State) Gone(id consensus.ID, raft consensus.Configuration) bool {
	return s.IsRemoved(id) && raft.Role(id) == consensus.Absent
}

// Voters returns the IDs of the members that are not learners, ascending.
func (s *State) Voters() []consensus.ID {
	var voters []consensus.ID
	for _, m := range s.Members {
		if !m.Learner {
			voters = append(voters, m.ID)
		}
	}
	return voters
}

// PeerURLs returns the addresses of all that are not [State.Gone].
func (s *State) PeerURLs(raft consensus.Configuration) map[consensus.ID][]string {
	urls := make(map[consensus.ID][]string, len(s.Members))
	for _, m := range slices.Concat(s.Members, s.Removed) {
		if !s.Gone(m.ID, raft) {
			urls[m.ID] = m.PeerURLs
		}
	}
	return urls
}

// Joined reports whether a member holds data or has been told to fetch it.
func (s *State) Joined(id consensus.ID) bool {
	m, _ := s.Member(id)
	v, _ := s.Version.Member(id)
	return m.Started || !v.Range.IsZero() && !v.Waiting
}

// List returns the members as etcd's API has them, without a header.
func (s *State) List() *etcdserverpb.MemberListResponse {
	list := &etcdserverpb.MemberListResponse{}
	for _, m := range s.Members {
		list.Members = append(list.Members, m.Proto())
	}
	return list
}

func (s *State) find(match func(Member) bool) (Member, bool) {
	i := slices.IndexFunc(s.Members, match)
	if i < 0 {
		return Member{}, false
	}
	return s.Members[i], true
}

func (s *State) search(id consensus.ID) (int, bool) {
	return slices.BinarySearchFunc(s.Members, id, compareID)
}

func compareID(m Member, id consensus.ID) int { return cmp.Compare(m.ID, id) }

// put adds or replaces a member in a state that is not yet published.
func (s *State) put(m Member) {
	i, found := s.search(m.ID)
	s.Members = slices.Clone(s.Members)
	if found {
		s.Members[i] = m
	} else {
		s.Members = slices.Insert(s.Members, i, m)
	}
}

// sharesURL reports whether another member has one of m's peer URLs.
func (s *State) sharesURL(m Member) bool {
	_, found := s.find(func(other Member) bool {
		return other.ID != m.ID && slices.ContainsFunc(m.PeerURLs, func(u string) bool { return slices.Contains(other.PeerURLs, u) })
	})
	return found
}
