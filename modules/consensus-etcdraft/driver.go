// Package etcdraft runs Rung's consensus on go.etcd.io/raft/v3.
//
// There is no event loop. One mutex guards the raft state machine, and whoever
// has an input for it (a proposer, a connection, a timer or a worker) steps it
// and dispatches the outcome before unlocking. Nothing is written or applied
// under that mutex; two workers do so, each taking all that has queued up:
//
//   - The writer appends to the log, syncs once, and only then releases the
//     acknowledgements and votes that depend on the write. A leader has sent
//     the entries already, so its sync overlaps its followers'.
//   - The applier hands committed, locally durable entries to the state
//     machine, and then tells raft of the changes of configuration among them.
//
// Snapshots bypass raft's messages. They are streamed and staged first; raft
// then decides whether the writer installs them.
//
// A record's kind is raft's entry type. The wire format is this package's own,
// so that it does not move with the library.
package etcdraft

import (
	"context"
	"fmt"

	"go.etcd.io/raft/v3"

	"github.com/rungkv/rung/modules/core/consensus"
)

const (
	// maxMessageBytes bounds the entries in one message, beyond the first.
	maxMessageBytes = 1 << 20
	// maxInflightMessages and maxInflightBytes bound what one follower has
	// been sent but has not acknowledged.
	maxInflightMessages = 512
	maxInflightBytes    = 16 << 20
	// maxApplyingBytes bounds the applier's queue.
	maxApplyingBytes = 8 << 20
	// maxUnappliedBytes bounds the proposals that a leader has in flight.
	maxUnappliedBytes = 64 << 20
	// maxQueuedWrites is the length of the writer's queue at which a node
	// refuses proposals and drops entries.
	maxQueuedWrites = 8192
)

// Driver starts nodes that run etcd's raft library.
type Driver struct{}

// Name returns "etcdraft".
func (Driver) Name() consensus.Name { return "etcdraft" }

// Start runs a node until it is stopped.
func (Driver) Start(cfg consensus.Config) (consensus.Node, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	// Raft assumes that the whole log is durable, but a killed process may have
	// left writes that never were synced.
	if err := cfg.Log.Sync(); err != nil {
		return nil, fmt.Errorf("etcdraft: sync the log: %w", err)
	}
	at := cfg.Machine.Position()
	n := &node{
		cfg:           cfg,
		hard:          resumedHardState(cfg.Log, at),
		applied:       at.Index,
		configuration: at.Configuration,
		wakeWriter:    make(chan struct{}, 1),
		wakeApplier:   make(chan struct{}, 1),
		sending:       map[consensus.ID]bool{},
	}
	if err := n.openRaft(at); err != nil {
		return nil, err
	}
	n.leadership.Store(&leadership{term: n.hard.Term})
	n.commit.Store(uint64(n.hard.Commit))
	n.ctx, n.cancel = context.WithCancel(context.Background())

	n.stopServing = cfg.Transport.Serve(consensus.Handler{
		Message: n.receive,
		Stream:  consensus.ReceiveSnapshots(n.ctx, cfg, n.acceptSnapshot),
	})
	n.workers.Go(n.runWriter)
	n.workers.Go(n.runApplier)
	n.workers.Go(n.runTicker)
	n.workers.Go(n.runCampaigner)
	return n, nil
}

func (n *node) openRaft(at consensus.Position) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = panicError(value)
		}
	}()
	n.raft, err = raft.NewRawNode(&raft.Config{
		ID:                        uint64(n.cfg.ID),
		HeartbeatTick:             1,
		ElectionTick:              int(n.cfg.Election / n.cfg.Heartbeat),
		Storage:                   storage{log: n.cfg.Log, machine: n.cfg.Machine, initial: n.hard},
		Applied:                   uint64(at.Index),
		AsyncStorageWrites:        true,
		MaxSizePerMsg:             maxMessageBytes,
		MaxCommittedSizePerReady:  maxApplyingBytes,
		MaxUncommittedEntriesSize: maxUnappliedBytes,
		MaxInflightMsgs:           maxInflightMessages,
		MaxInflightBytes:          maxInflightBytes,
		CheckQuorum:               true,
		PreVote:                   true,
		ReadOnlyOption:            raft.ReadOnlySafe,
		DisableProposalForwarding: true,
		StepDownOnRemoval:         true,
		Logger:                    logger{n.cfg.Logger},
	})
	return err
}

// resumedHardState returns the stored hard state as raft needs it. The stored
// commit index lags, and may be behind what has been applied.
func resumedHardState(log consensus.Log, at consensus.Position) consensus.HardState {
	hard := log.HardState()
	if hard.VoteTerm != hard.Term {
		hard.Vote, hard.VoteTerm = 0, hard.Term
	}
	hard.Commit = min(max(hard.Commit, at.Index), log.Bounds().Last)
	return hard
}

// panicError turns a panic of the library, which is how it reports a broken
// log, into an error.
func panicError(value any) error {
	if err, ok := value.(error); ok {
		return fmt.Errorf("etcdraft: %w", err)
	}
	return fmt.Errorf("etcdraft: %v", value)
}
