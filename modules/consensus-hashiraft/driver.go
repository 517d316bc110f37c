// Package hashiraft runs Rung's consensus on github.com/hashicorp/raft.
//
// The library elects, replicates and commits. Its stores and its transport are
// views of the host's, and make up for what it lacks:
//
//   - Storing entries does not sync them, so a leader's disk works while it
//     replicates. A follower syncs before it acknowledges, and a commit index
//     is applied, read or passed on only as far as the local log is durable.
//   - Followers are told of each commit at once, and never of one beyond the
//     entries that they are known to share with the leader.
//   - A read is confirmed by a fresh round to the voters. VerifyLeader counts
//     learners and old replies, and is not used.
//   - The transport waits for an unreachable member instead of failing, so the
//     library's back-off of up to ten seconds never starts.
//   - The library takes no snapshots and installs none. The host cuts the log.
//     A follower stages the leader's snapshot, stops the library, installs it
//     and starts the library afresh, which leaves no stale cache behind.
//   - A goroutine of the node applies entries, so a slow state machine holds up
//     neither replication nor elections.
//   - The node hands over the leadership itself, as the library's transfer can
//     stay in progress for ever.
//   - A voter that is being removed cannot block the election of another.
//   - Heartbeats go through the main loop like any request, because the
//     library's fast path races with that loop.
//
// No call waits on one of the library's futures, which shutdown can abandon.
//
// A record's kind is the library's log type. The wire format is this package's
// own.
package hashiraft

import (
	"context"
	"fmt"

	"github.com/rungkv/rung/modules/core/consensus"
)

const (
	// maxUnapplied and maxUnappliedBytes bound the proposals that a leader has
	// in flight. The library's queues hold as many, so they never block it.
	maxUnapplied      = 128
	maxUnappliedBytes = 64 << 20
	// maxApplyingBytes bounds the entries in one call of Apply, beyond the first.
	maxApplyingBytes = 8 << 20
	// maxAppendBytes bounds the entries in one request, beyond the first.
	maxAppendBytes = 4 << 20
	// maxQueuedRequests bounds the requests that wait for the main loop.
	maxQueuedRequests = 64
)

// Driver starts nodes that run HashiCorp's raft library.
type Driver struct{}

// Name returns "hashiraft".
func (Driver) Name() consensus.Name { return "hashiraft" }

// Start runs a node until it is stopped.
func (Driver) Start(cfg consensus.Config) (consensus.Node, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	n := &node{
		cfg:         cfg,
		elected:     make(chan struct{}, 1),
		wakeSyncer:  make(chan struct{}, 1),
		wakeApplier: make(chan struct{}, 1),
		applied:     cfg.Machine.Position(),
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.leadership.Store(&leadership{term: cfg.Log.HardState().Term})
	if err := n.startEngine(); err != nil {
		n.cancel()
		return nil, fmt.Errorf("hashiraft: %w", err)
	}
	n.stopServing = cfg.Transport.Serve(consensus.Handler{
		Message: n.receiveMessage,
		Call:    n.receiveCall,
		Stream:  consensus.ReceiveSnapshots(n.ctx, cfg, n.acceptSnapshot),
	})
	n.workers.Go(n.runSyncer)
	n.workers.Go(n.runApplier)
	n.workers.Go(n.supervise)
	return n, nil
}
