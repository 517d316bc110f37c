package statetest

import (
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

// Peer is the member that [Member.AddVoter] adds.
const Peer consensus.ID = 7

// AddVoter adds [Peer], so that an entry in this member's log may not be committed.
func (m *Member) AddVoter() {
	m.t.Helper()
	m.Apply(m.Cluster(membership.Add(membership.Member{ID: Peer, PeerURLs: []string{"http://127.0.0.1:2381"}}, 0)))
	index := m.Log.Bounds().Last + 1
	voters := consensus.Configuration{Index: index, Voters: slices.Sorted(slices.Values([]consensus.ID{Peer, m.Dir.Stamp().MemberID}))}
	Check(m.t, m.Log.Append([]consensus.Record{{Index: index, Term: term}}))
	Check(m.t, m.Machine.Apply([]consensus.Entry{{Index: index, Term: term, Configuration: &voters}}))
}

// Commit stores that the log is committed to its present end.
func (m *Member) Commit() {
	m.t.Helper()
	Check(m.t, m.Log.SetHardState(consensus.HardState{Term: term, Commit: m.Log.Bounds().Last}))
}
