// Package handover lets a leader step aside, or cut its log, without leaving a
// follower behind.
//
// Both rest on one question to another member: eight big-endian bytes name an
// index, and the empty reply comes once that member has applied it.
package handover

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

// retryPause separates the attempts of a resignation.
const retryPause = 10 * time.Millisecond

// Node is the part of a consensus node that a handover uses.
type Node interface {
	Status() consensus.Status
	Transfer(ctx context.Context, to consensus.ID) error
}

// State is the local state machine.
type State interface {
	Position() consensus.Position
	WaitApplied(context.Context, consensus.Index) error
}

// Desk asks and answers for one member.
type Desk struct {
	Self      consensus.ID
	Node      Node
	State     State
	Transport consensus.Transport

	leaving atomic.Bool
}

// Run answers the other members until ctx ends.
func (d *Desk) Run(ctx context.Context) {
	defer d.Transport.Serve(consensus.Handler{Call: d.answer})()
	<-ctx.Done()
}

func (d *Desk) answer(ctx context.Context, _ consensus.ID, question []byte) ([]byte, error) {
	switch {
	case len(question) != 8:
		return nil, errors.New("malformed index")
	case d.leaving.Load():
		return nil, errors.New("the member is stopping")
	}
	return nil, d.State.WaitApplied(ctx, consensus.Index(binary.BigEndian.Uint64(question)))
}

// Resign passes the leadership, if this member has it, to the first voter that
// proves to be caught up. From then on the member declines to succeed another.
// It fails at once if no voter can be reached.
func (d *Desk) Resign(ctx context.Context) error {
	d.leaving.Store(true)
	for d.Node.Status().Leader == d.Self {
		at := d.State.Position()
		if len(at.Configuration.Voters) == 1 {
			return nil
		}
		successor, found := d.first(ctx, at.Configuration.Voters, at.Index)
		if !found {
			return errors.New("no other voter is up and caught up")
		}
		err := d.Node.Transfer(ctx, successor)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return err
		}
	}
	return nil
}

// AwaitFollowers returns once every reachable member has applied an index, or
// ctx ends. Only a leader waits, since only its log feeds the others.
func (d *Desk) AwaitFollowers(ctx context.Context, index consensus.Index) {
	if d.Node.Status().Leader == d.Self {
		members := d.State.Position().Configuration
		d.ask(ctx, slices.Concat(members.Voters, members.Learners), index, func(consensus.ID) {})
	}
}

func (d *Desk) first(ctx context.Context, among []consensus.ID, index consensus.Index) (winner consensus.ID, found bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var once sync.Once
	d.ask(ctx, among, index, func(id consensus.ID) {
		once.Do(func() { winner, found = id, true })
		cancel()
	})
	return winner, found
}

// ask puts the question to the other members at once, and waits for them all.
func (d *Desk) ask(ctx context.Context, members []consensus.ID, index consensus.Index, reached func(consensus.ID)) {
	var asking sync.WaitGroup
	for _, id := range members {
		if id == d.Self {
			continue
		}
		asking.Go(func() {
			if _, err := d.Transport.Call(ctx, id, binary.BigEndian.AppendUint64(nil, uint64(index))); err == nil {
				reached(id)
			}
		})
	}
	asking.Wait()
}
