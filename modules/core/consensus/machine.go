package consensus

import (
	"fmt"
	"io"
	"slices"
)

// Role is a member's part in a configuration.
type Role uint8

// The roles, in the order in which a member gains them.
const (
	Absent Role = iota
	Learner
	Voter
)

// Configuration is Raft's own list of members. It is never modified in place.
type Configuration struct {
	// Index is the entry that set it.
	Index Index
	// Voters and Learners are sorted.
	Voters, Learners []ID
}

// Role returns the part that id plays.
func (c Configuration) Role(id ID) Role {
	switch {
	case slices.Contains(c.Voters, id):
		return Voter
	case slices.Contains(c.Learners, id):
		return Learner
	default:
		return Absent
	}
}

// With returns the configuration in which id has the given role, leaving
// Index to the caller. It fails with [ErrInvalid] for a step that
// [Node.Reconfigure] does not allow.
func (c Configuration) With(id ID, role Role) (Configuration, error) {
	present := c.Role(id)
	switch {
	case id == 0 || role > Voter:
		return c, fmt.Errorf("%w: member %v cannot have role %d", ErrInvalid, id, role)
	case role == present:
		return c, nil
	case role == Voter && present == Absent:
		return c, fmt.Errorf("%w: member %v must be a learner before it votes", ErrInvalid, id)
	case role == Learner && present == Voter:
		return c, fmt.Errorf("%w: voter %v cannot become a learner", ErrInvalid, id)
	case present == Voter && len(c.Voters) == 1:
		return c, fmt.Errorf("%w: member %v is the last voter", ErrInvalid, id)
	}
	c.Voters = withMember(c.Voters, id, role == Voter)
	c.Learners = withMember(c.Learners, id, role == Learner)
	return c, nil
}

// withMember returns a sorted copy of ids that holds id only if it is wanted.
func withMember(ids []ID, id ID, wanted bool) []ID {
	var result []ID
	for _, other := range ids {
		if other != id {
			result = append(result, other)
		}
	}
	if wanted {
		result = append(result, id)
	}
	slices.Sort(result)
	return result
}

// Position is how far a state machine has come: the last entry that it was
// given, and the configuration in force there.
type Position struct {
	Index         Index
	Term          Term
	Configuration Configuration
}

// Entry is a committed entry. One with neither a command nor a configuration
// only advances the position.
type Entry struct {
	Index Index
	Term  Term
	// Command is what was proposed. It is never modified, and may be kept.
	Command []byte
	// Configuration, if not nil, takes effect at this entry.
	Configuration *Configuration
}

// StateMachine is the replicated state. The node never runs two calls of
// Apply or [Staged.Install] at once; it may call the rest from any goroutine
// at any time.
type StateMachine interface {
	// Position is cheap, and never waits for Apply.
	Position() Position

	// Apply applies entries that follow the position. An error is fatal.
	Apply(entries []Entry) error

	// Snapshot captures the state at the present position, cheaply.
	Snapshot() (Snapshot, error)

	// Stage stores what another member's [Snapshot.WriteTo] wrote, beside the
	// live state, which it leaves alone. The stream marks its own end: Stage
	// does not wait for r to be closed. An error is not fatal.
	Stage(r io.Reader) (Staged, error)
}

// Snapshot is a captured state. Its size is not known in advance. The node
// closes it only once the receiver has answered, because the log that follows an
// open snapshot is kept: a slow receiver would otherwise need one after another.
type Snapshot interface {
	Position() Position
	io.WriterTo
	io.Closer
}

// Staged is a received snapshot. Exactly one of Install and Discard ends it.
type Staged interface {
	Position() Position

	// Install durably and atomically replaces the live state. The node resets
	// its log afterwards; [Align] repairs the log after a crash between
	// the two. An error is fatal.
	Install() error

	Discard()
}
