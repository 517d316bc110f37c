package history

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

const (
	// askInterval is the pause between two rounds of questions to the other members.
	askInterval = 100 * time.Millisecond
	askTimeout  = time.Second
	// syncInterval is how long later terms and indexes may wait for a sync.
	syncInterval = 5 * time.Second
)

// Run asks the other members for the progress that they know, and answers them,
// until ctx ends. A release that keeps none refuses the call.
func (c *Checker) Run(ctx context.Context, transport consensus.Transport, others func() []consensus.ID) {
	var reports codec
	defer transport.Serve(consensus.Handler{Call: func(context.Context, consensus.ID, []byte) ([]byte, error) {
		progress, err := c.Report()
		if err != nil {
			return nil, err
		}
		return reports.encode(progress)
	}})()

	defer c.sync()
	for syncs := time.Tick(syncInterval); ; {
		select {
		case <-time.After(askInterval):
			c.ask(ctx, transport, &reports, others())
		case <-syncs:
			c.sync()
		case <-ctx.Done():
			return
		}
	}
}

func (c *Checker) ask(ctx context.Context, transport consensus.Transport, reports *codec, members []consensus.ID) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var calls sync.WaitGroup
	for _, id := range members {
		calls.Go(func() {
			reply, err := transport.Call(ctx, id, nil)
			if err != nil {
				return
			}
			if theirs, err := reports.decode(reply); err == nil {
				_ = c.Heard(id, theirs) // it has stopped the member, or the next sync reports the failure
			}
		})
	}
	calls.Wait()
}

// Report returns the progress that this member knows, with its own up to date.
func (c *Checker) Report() (Progress, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.beginRun(); err != nil || !c.running {
		return c.progress, err
	}
	own := c.progress[c.cfg.Self]
	if term := c.cfg.Log.HardState().Term; term > own.Term {
		// A crash could still take the term back. An applied entry is always durable.
		if err := c.cfg.Log.Sync(); err != nil {
			return nil, err
		}
		own.Term = term
	}
	own.Applied = max(own.Applied, c.cfg.Position().Index)
	if !sameProgress(own, c.progress[c.cfg.Self]) {
		c.progress = maps.Clone(c.progress)
		c.progress[c.cfg.Self] = own
	}
	return c.progress, nil
}

// Heard takes the [Checker.Report] of a member that this one has dialled.
func (c *Checker) Heard(other consensus.ID, theirs Progress) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.reverted(other, Summary{Progress: theirs}); err != nil {
		c.giveUp(err)
		return err
	}
	return c.learn(theirs)
}

// sync only warns of a failure, and tries again: what a member knows of the others is
// no part of its own promises.
func (c *Checker) sync() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.unsynced {
		return
	}
	if err := c.save(c.progress); err != nil {
		c.cfg.Logger.Warn("could not store the other members' progress", "error", err)
	}
}
