package version

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
)

// The reasons for which a transition is refused.
var (
	ErrUndecided    = errors.New("the cluster has no version yet")
	ErrNoMember     = errors.New("no such member")
	ErrMemberExists = errors.New("the member exists")
	ErrOutOfRange   = errors.New("the cluster version is outside the binary's range")
	ErrBadTarget    = errors.New("invalid downgrade target")
	ErrDowngrading  = errors.New("a downgrade to another release is in progress")
)

// Initialize sets the first cluster version. Later calls change nothing.
func (s State) Initialize(at consensus.Index, v Version) State {
	if s.Cluster.IsZero() {
		s.Cluster = v
	}
	return s.settle(at)
}

// Add records a new member, whose range is not yet known.
func (s State) Add(at consensus.Index, id consensus.ID) (State, error) {
	if _, found := s.Member(id); found {
		return s, ErrMemberExists
	}
	return s.abandon().with(Member{ID: id}).settle(at), nil
}

// Remove forgets a member.
func (s State) Remove(at consensus.Index, id consensus.ID) (State, error) {
	i, found := s.search(id)
	if !found {
		return s, ErrNoMember
	}
	s.Members = slices.Delete(slices.Clone(s.Members), i, i+1)
	return s.abandon().settle(at), nil
}

// Join records the range of an added member that holds no data yet. One that
// is too old is refused. One that is too new is marked [Member.Waiting], which
// lets the cluster rise to meet it, and must join again.
func (s State) Join(at consensus.Index, id consensus.ID, r Range) (State, error) {
	m, found := s.Member(id)
	switch {
	case !found:
		return s, ErrNoMember
	case s.Cluster.IsZero():
		return s, ErrUndecided
	case !r.Valid() || r.Newest.Less(s.Cluster):
		return s, ErrOutOfRange
	}
	m.Range, m.Waiting = r, s.Cluster.Less(r.Oldest)
	return s.with(m).settle(at), nil
}

// Announce records the range of the binary that a member runs.
func (s State) Announce(at consensus.Index, id consensus.ID, r Range) (State, error) {
	m, found := s.Member(id)
	switch {
	case !found:
		return s, ErrNoMember
	case !r.Valid() || !s.Cluster.IsZero() && !r.Contains(s.Cluster):
		return s, ErrOutOfRange
	}
	m.Range, m.Waiting = r, false
	return s.with(m).settle(at), nil
}

// Promise records that a member has synced the raise's target as its storage
// version. A promise for any raise but the open one changes nothing.
func (s State) Promise(at consensus.Index, id consensus.ID, raise Raise) State {
	m, found := s.Member(id)
	if !found || !raise.Open() || raise != s.Raise {
		return s
	}
	m.Promised = true
	return s.with(m).settle(at)
}

// Hold keeps the cluster version from rising.
func (s State) Hold(at consensus.Index) State {
	s.Held = true
	return s.settle(at)
}

// Finalize ends a hold.
func (s State) Finalize(at consensus.Index) State {
	s.Held = false
	return s.settle(at)
}

// CheckDowngrade reports why Downgrade would be refused.
func (s State) CheckDowngrade(target Version) error {
	switch {
	case s.Cluster.IsZero():
		return ErrUndecided
	case s.Downgrading && target == s.Cluster:
		return nil
	case s.Downgrading:
		return ErrDowngrading
	case target.IsZero() || !target.Less(s.Cluster):
		return fmt.Errorf("%w: %s is not below the cluster version %s", ErrBadTarget, target, s.Cluster)
	}
	for _, m := range s.Members {
		if m.Excludes(target) {
			return fmt.Errorf("%w: the range of member %s is %s", ErrBadTarget, m.ID, m.Range)
		}
	}
	return nil
}

// Downgrade lowers the cluster version and sets every member migrating.
// Repeating it changes nothing.
func (s State) Downgrade(at consensus.Index, target Version) (State, error) {
	if err := s.CheckDowngrade(target); err != nil || s.Downgrading {
		return s, err
	}
	s.Cluster, s.Downgrading = target, true
	return s.withEach(func(m *Member) { m.Migrating = at }).settle(at), nil
}

// Migrated records that a member has completed the downgrade of the given
// index, to the given version. Any other report changes nothing.
func (s State) Migrated(at consensus.Index, id consensus.ID, downgrade consensus.Index, to Version) State {
	m, found := s.Member(id)
	if !found || m.Migrating != downgrade || to != s.Cluster {
		return s
	}
	m.Migrating = 0
	return s.with(m).settle(at)
}

// Cancel ends a downgrade, if there is one. The version rises again only after
// every member has finished migrating. Otherwise rows that the downgrade drops
// would come back into use on the members that had not yet deleted them, and
// the members would diverge.
func (s State) Cancel(at consensus.Index) State {
	s.Downgrading = false
	return s.settle(at)
}

// Reset returns the state after an offline migration. It depends only on who
// the members are, so members that stopped at different entries agree on it.
func (s State) Reset(target Version) State {
	return State{Cluster: target, Members: s.Members}.withEach(func(m *Member) { *m = Member{ID: m.ID} })
}

// settle runs after every transition. It ends a downgrade whose binaries are all
// replaced, and abandons, opens or commits a raise as the new state requires.
func (s State) settle(at consensus.Index) State {
	if s.Cluster.IsZero() {
		return s
	}
	if s.Downgrading && s.all(func(m Member) bool { return m.Range.Newest == s.Cluster }) {
		s.Downgrading = false
	}
	target := s.Ceiling()
	switch {
	case s.Held || s.Downgrading || s.Migrating() || !s.Cluster.Less(target):
		s = s.abandon()
	case s.Raise.Target != target:
		s = s.abandon()
		s.LastRaise = max(at, s.LastRaise+1)
		s.Raise = Raise{Name: s.LastRaise, Target: target}
	case s.all(func(m Member) bool { return m.Promised }):
		s = s.abandon()
		s.Cluster = target
	}
	return s
}

// abandon closes the open raise, if any, and forgets its promises.
func (s State) abandon() State {
	if !s.Raise.Open() {
		return s
	}
	s.Raise = Raise{}
	return s.withEach(func(m *Member) { m.Promised = false })
}
