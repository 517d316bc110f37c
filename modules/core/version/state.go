package version

import (
	"cmp"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
)

// State is the replicated state of the negotiation. It is never modified: a
// transition takes the index of its log entry and returns a new state, or the
// old one with an error.
type State struct {
	// Cluster decides which features are on. It is zero until the first
	// leader has set it.
	Cluster Version
	// Held keeps the cluster version from rising.
	Held bool
	// Downgrading keeps the cluster version from rising until every member runs
	// the cluster version's release.
	Downgrading bool
	// Raise is the open raise, if any.
	Raise Raise
	// LastRaise is the newest name given to a raise.
	LastRaise consensus.Index
	// Members is sorted by ID.
	Members []Member
}

// Raise is an attempt to lift the cluster version. The zero value means none.
type Raise struct {
	// Name identifies the raise. It is the index of the entry that opened it,
	// or one more than the last name if that is higher: one entry may carry
	// many transitions, and so open several raises.
	Name   consensus.Index
	Target Version
}

// Open reports whether r is a raise in progress, and not the zero value.
func (r Raise) Open() bool { return r.Name != 0 }

// Member is what the negotiation knows of one member.
type Member struct {
	ID consensus.ID
	// Range is what the member last announced. While that is unknown, the cluster
	// version does not rise.
	Range Range
	// Waiting marks a joiner that is too new for the cluster. It holds no
	// data, so nothing waits for it.
	Waiting bool
	// Promised is true once the member has promised for the open raise.
	Promised bool
	// Migrating is the index of a downgrade entry for which the member has yet
	// to migrate its data, or zero.
	Migrating consensus.Index
}

// Excludes reports whether the member's binary rules out a downgrade to target.
// An unknown range rules out nothing, because the member may be a joiner that
// was refused as too old and can join only after the downgrade.
func (m Member) Excludes(target Version) bool {
	return !m.Waiting && !m.Range.IsZero() && !m.Range.Contains(target)
}

// Bootstrap returns the state of a new cluster with the given members.
func Bootstrap(members ...consensus.ID) State {
	var s State
	for _, id := range members {
		s = s.with(Member{ID: id})
	}
	return s
}

// Member looks a member up.
func (s State) Member(id consensus.ID) (Member, bool) {
	i, found := s.search(id)
	if !found {
		return Member{}, false
	}
	return s.Members[i], true
}

// Ceiling returns the newest release that every member supports.
func (s State) Ceiling() Version {
	ceiling := s.Cluster
	for i, m := range s.Members {
		if m.Range.IsZero() {
			return s.Cluster
		}
		if i == 0 || m.Range.Newest.Less(ceiling) {
			ceiling = m.Range.Newest
		}
	}
	return ceiling
}

// Migrating reports whether some member has yet to complete a downgrade.
func (s State) Migrating() bool {
	return !s.all(func(m Member) bool { return m.Migrating == 0 })
}

// Mixed reports whether members have announced different releases.
func (s State) Mixed() bool {
	var first Version
	for _, m := range s.Members {
		if m.Range.IsZero() || m.Waiting {
			continue
		}
		if first = cmp.Or(first, m.Range.Newest); first != m.Range.Newest {
			return true
		}
	}
	return false
}

func (s State) search(id consensus.ID) (int, bool) {
	return slices.BinarySearchFunc(s.Members, id, func(m Member, id consensus.ID) int { return cmp.Compare(m.ID, id) })
}

// with adds or replaces one member.
func (s State) with(m Member) State {
	i, found := s.search(m.ID)
	s.Members = slices.Clone(s.Members)
	if found {
		s.Members[i] = m
	} else {
		s.Members = slices.Insert(s.Members, i, m)
	}
	return s
}

// withEach changes a copy of every member.
func (s State) withEach(change func(*Member)) State {
	s.Members = slices.Clone(s.Members)
	for i := range s.Members {
		change(&s.Members[i])
	}
	return s
}

// all reports whether every member that holds data passes a test.
func (s State) all(test func(Member) bool) bool {
	return !slices.ContainsFunc(s.Members, func(m Member) bool { return !m.Waiting && !test(m) })
}
