// Package local is this cluster as the parts of a move see it: its state, and its log.
package local

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// Proposer replicates a command and returns the result of its local apply.
type Proposer interface {
	Propose(context.Context, *recordpb.Command) (proto.Message, error)
}

// Cluster is one member's access to this cluster. Every field is required.
type Cluster struct {
	ID   uint64
	Self consensus.ID

	Parts    machine.Parts
	Machine  *machine.Machine
	Proposer Proposer
	// Barrier brings the local state up to date.
	Barrier func(context.Context) error

	// The limits are this member's flags.
	MaxRequestBytes, MaxTxnOps int
	QuotaBytes                 int64
	Election, RequestTimeout   time.Duration

	// InPlace says that the source is an etcd on this cluster's own nodes. Each member
	// reaches only the one on its node, and no client reaches any.
	InPlace bool

	// Host has the wall clock.
	Host   host.Host
	Logger *slog.Logger

	// begun stays true when a downgrade makes the cluster forget its move.
	begun atomic.Bool
}

// Watch returns the state of the move, and a channel that is closed when there is a
// later one. A move that has yet to begin is seeding.
func (c *Cluster) Watch() (move.State, <-chan struct{}) {
	s, changed := c.Parts.Move.Watch()
	switch begun := c.begun.Load(); {
	case s.Phase == move.None && !begun:
		s.Phase = move.Seeding
	case !begun:
		c.begun.Store(true)
	}
	return s, changed
}

// State is Watch without the channel.
func (c *Cluster) State() move.State {
	s, _ := c.Watch()
	return s
}

// Latest returns the state after a read barrier.
func (c *Cluster) Latest(ctx context.Context) (move.State, error) {
	err := c.Barrier(ctx)
	return c.State(), err
}

// States lets a caller wait for states.
func (c *Cluster) States() wake.Watch[move.State] { return c.Watch }

// Revision returns the revision of the keys.
func (c *Cluster) Revision() int64 { return c.Parts.Keys.Revision() }

// Key returns the password with which this cluster may have to log in to the source.
func (c *Cluster) Key() move.Key {
	if s := c.State(); s.Phase != move.Abandoned {
		return s.Key
	}
	return ""
}

// Closes reports whether the cluster version is one that closes the source.
func (c *Cluster) Closes() bool { return c.Parts.Members.Enabled(release.ClosedSource) }

// Propose commits a command that was decided in the state with the given stamp.
func (c *Cluster) Propose(ctx context.Context, at move.Stamp, command *recordpb.MoveCommand) error {
	_, err := c.Proposer.Propose(ctx, at.Command(command))
	return err
}

// Await waits until a condition on the applied state holds.
func (c *Cluster) Await(ctx context.Context, holds func() bool) error {
	for {
		applied := c.Machine.Position().Index
		if holds() {
			return nil
		}
		if err := c.Machine.WaitApplied(ctx, applied+1); err != nil {
			return err
		}
	}
}

// AwaitCopy waits, for at most a request's time, until the keys have reached a
// revision of the source.
func (c *Cluster) AwaitCopy(ctx context.Context, revision int64) error {
	ctx, cancel := context.WithTimeout(ctx, c.RequestTimeout)
	defer cancel()
	if c.Await(ctx, func() bool { return c.Revision() >= revision }) != nil {
		return fmt.Errorf("the copy is at revision %d, and has not caught up with the source's %d", c.Revision(), revision)
	}
	return nil
}

// AwaitPromises waits until every member has promised in the present cut-over.
func (c *Cluster) AwaitPromises(ctx context.Context) error {
	awaited := func() (names []string) {
		cluster := c.Parts.Members.Current()
		for _, id := range c.State().Awaited(move.Forwarders(cluster)) {
			member, _ := cluster.Member(id)
			names = append(names, member.String())
		}
		return names
	}
	if c.Await(ctx, func() bool { return len(awaited()) == 0 }) != nil {
		return fmt.Errorf("no promise came from %v", awaited())
	}
	return nil
}
