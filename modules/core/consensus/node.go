package consensus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"
)

// Name identifies a plug-in on the command line and in a data directory.
type Name string

// ID identifies a member. Zero means none.
type ID uint64

// String gives the ID in hexadecimal, as etcd's tools print it.
func (id ID) String() string { return strconv.FormatUint(uint64(id), 16) }

// Index is a place in the log.
type Index uint64

// Term counts elections.
type Term uint64

var (
	// ErrNotLeader means that the request certainly had no effect, because
	// the node does not lead or is handing its leadership over.
	ErrNotLeader = errors.New("consensus: not the leader")

	// ErrBusy means that the request certainly had no effect, because earlier
	// ones are still in flight. It may be repeated.
	ErrBusy = errors.New("consensus: busy")

	// ErrLeadershipLost means that the node stopped leading while it worked on
	// the request, which may yet take effect.
	ErrLeadershipLost = errors.New("consensus: leadership lost")

	// ErrInvalid means that the request had no effect, and that repeating it
	// is of no use.
	ErrInvalid = errors.New("consensus: invalid request")

	// ErrLostEntries is the failure of a follower whose leader counts on entries
	// that it acknowledged and no longer holds.
	ErrLostEntries = errors.New("consensus: the log has lost entries that it acknowledged")

	// ErrStopped means that the node has stopped or failed.
	ErrStopped = errors.New("consensus: stopped")
)

// Driver starts one kind of node.
type Driver interface {
	// Name is constant for the life of the plug-in's log and wire formats.
	Name() Name

	// Start runs a node until it is stopped. A sole voter elects itself
	// without waiting for a timeout.
	Start(cfg Config) (Node, error)

	// DecodeConfiguration returns the configuration that takes effect at a record
	// that is not of [KindCommand], given the one before, or nil if there is none.
	// The offline tools call it while no node runs.
	DecodeConfiguration(r Record, before Configuration) (*Configuration, error)
}

// Config is what the host hands to a node. Every field is required.
type Config struct {
	ID        ID
	Log       Log
	Transport Transport
	Machine   StateMachine

	// Heartbeat is the leader's idle interval, and Election the silence after
	// which a follower may campaign.
	Heartbeat, Election time.Duration

	// OnLeader is called, in order, whenever the leader or the term that
	// [Node.Status] reports has changed. It does not block or call the node.
	OnLeader func(leader ID, term Term)

	// OnFailure is called when the log or the state machine has failed. The
	// node acknowledges nothing further, and waits to be stopped. It does not
	// block or call the node.
	OnFailure func(error)

	Logger *slog.Logger
}

// Validate reports what keeps a node from starting with c.
func (c Config) Validate() error {
	switch {
	case c.ID == 0:
		return errors.New("consensus: the member ID is zero")
	case c.Log == nil, c.Transport == nil, c.Machine == nil, c.OnLeader == nil, c.OnFailure == nil, c.Logger == nil:
		return errors.New("consensus: every field of Config is required")
	case c.Heartbeat < time.Millisecond || c.Election < 5*c.Heartbeat:
		return fmt.Errorf("consensus: the heartbeat interval (%v) must be at least 1ms, and the election timeout (%v) at least five times that", c.Heartbeat, c.Election)
	}
	if at, held := c.Machine.Position().Index, c.Log.Bounds(); at < held.Base || at > held.Last {
		return fmt.Errorf("consensus: the state is at index %d, outside the log's %d to %d: call Align first", at, held.Base, held.Last)
	}
	return nil
}

// Node is a running member. Its methods are safe for concurrent use.
type Node interface {
	// Propose offers a non-empty command to the leader's log and takes
	// ownership of it. It waits for neither the disk nor the network. After
	// nil the command may or may not be applied; it is lost only if the
	// leadership changes. After an error it certainly is not.
	Propose(command []byte) error

	// ReadIndex confirms with a majority of voters, after the call began,
	// that this node leads. It returns an index at or above that of every
	// command applied anywhere before the call. Every connected member's
	// position reaches that index promptly with no further proposal.
	ReadIndex(ctx context.Context) (Index, error)

	// Reconfigure gives one member a role and returns once the local state
	// machine has applied the change. Only the leader accepts it, one change
	// at a time. A member goes from Absent to Learner to Voter, and from
	// either to Absent; giving a member its present role does nothing, and
	// what [Configuration.With] refuses is ErrInvalid. A leader whose log
	// holds its own removal takes no proposal, and hands over to another voter.
	Reconfigure(ctx context.Context, id ID, role Role) error

	// Transfer hands the leadership to a voter and returns nil once that
	// voter is known to lead. It gives up after about an election timeout, or
	// when ctx ends; a node that still leads then takes proposals again.
	Transfer(ctx context.Context, to ID) error

	// Compact durably cuts the log's prefix through the given index, which
	// is at most the position's.
	Compact(ctx context.Context, through Index) error

	// Status is cheap enough to call for every request.
	Status() Status

	// Stop returns once the node has stopped using the log, the transport and
	// the state machine. Calls in flight return ErrStopped.
	Stop() error
}

// Status is a node's own view of the cluster.
type Status struct {
	// Leader is zero while none is known.
	Leader ID
	Term   Term
	// Commit is the highest index known to be committed.
	Commit Index
}
