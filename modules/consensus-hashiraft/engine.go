package hashiraft

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
)

// engine is one run of the library, from the state machine's position until
// the node stops or starts the library afresh.
type engine struct {
	raft     *raft.Raft
	log      *logStore
	requests chan raft.RPC
	// ctx ends when this run does.
	ctx    context.Context
	cancel context.CancelFunc
}

func (n *node) startEngine() (err error) {
	// A killed process may have left writes that never were synced.
	if err := n.cfg.Log.Sync(); err != nil {
		return fmt.Errorf("sync the log: %w", err)
	}
	n.mu.Lock()
	n.committed = n.cfg.Machine.Position().Index
	n.changed.Broadcast()
	n.mu.Unlock()
	e := &engine{log: newLogStore(n), requests: make(chan raft.RPC, maxQueuedRequests)}
	e.ctx, e.cancel = context.WithCancel(n.ctx)
	watched := make(chan struct{})
	defer func() {
		close(watched)
		// The library panics on an entry that it cannot decode.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("read the log: %v", cause)
		}
		if err != nil {
			e.cancel()
		}
	}()
	e.raft, err = raft.NewRaft(n.raftConfig(), fsm{n: n, log: e.log}, e.log,
		&stableStore{n: n, watched: watched}, snapshotStore{n.cfg.Machine},
		&transport{n: n, ctx: e.ctx, requests: e.requests})
	if err != nil {
		return fmt.Errorf("start the library: %w", err)
	}
	e.raft.RegisterObserver(raft.NewObserver(nil, false, n.observe))
	n.engine.Store(e)
	return nil
}

// restartEngine starts the library afresh, from a snapshot if one is given.
func (n *node) restartEngine(staged consensus.Staged) (err error) {
	n.engineMu.Lock()
	defer n.engineMu.Unlock()
	if n.ctx.Err() != nil {
		if staged != nil {
			staged.Discard()
		}
		return consensus.ErrStopped
	}
	n.engine.Load().stop()
	if staged != nil {
		err = n.replaceState(staged)
	}
	if err == nil {
		err = n.startEngine()
	}
	if err != nil {
		return n.fail(err)
	}
	return nil
}

// stop returns once the library's goroutines have. It may be repeated.
func (e *engine) stop() {
	e.cancel()
	_ = e.raft.Shutdown().Error() // Always nil.
}

func (n *node) raftConfig() *raft.Config {
	return &raft.Config{
		ProtocolVersion:    raft.ProtocolVersionMax,
		LocalID:            serverID(n.cfg.ID),
		HeartbeatTimeout:   n.cfg.Election,
		ElectionTimeout:    n.cfg.Election + 1, // checkLeader raises HeartbeatTimeout by 1 ns, and that may not exceed this.
		LeaderLeaseTimeout: n.cfg.Election,
		// An idle leader sends empty appends after one to two of these.
		CommitTimeout:            max(n.cfg.Heartbeat/2, time.Millisecond),
		MaxAppendEntries:         maxUnapplied,
		BatchApplyCh:             true,
		SnapshotInterval:         24 * time.Hour,
		SnapshotThreshold:        math.MaxUint64,
		NoSnapshotRestoreOnStart: true,
		NoLegacyTelemetry:        true,
		Logger:                   logger{Logger: hclog.NewNullLogger(), to: n.cfg.Logger},
	}
}

// checkLeader makes a follower see at once whether its leader has been silent
// for too long, which it otherwise does every one to two election timeouts.
// The library does so whenever that timeout is lowered.
func (e *engine) checkLeader() error {
	usual := e.raft.ReloadableConfig()
	raised := usual
	raised.HeartbeatTimeout++
	if err := e.raft.ReloadConfig(raised); err != nil {
		return err
	}
	return e.raft.ReloadConfig(usual)
}

// ask gives the main loop a request and waits for its response.
func (e *engine) ask(request raft.WithRPCHeader) (reply, error) {
	responses := make(chan raft.RPCResponse, 1)
	select {
	case e.requests <- raft.RPC{Command: request, RespChan: responses}:
	case <-e.ctx.Done():
		return reply{}, consensus.ErrStopped
	}
	select {
	case response := <-responses:
		// After a failure the stores report success without writing, so the
		// response cannot be trusted.
		if e.ctx.Err() == nil {
			return toReply(response)
		}
	case <-e.ctx.Done():
	}
	return reply{}, consensus.ErrStopped
}

// tell gives the main loop a request if there is room for it.
func (e *engine) tell(request raft.WithRPCHeader) {
	select {
	case e.requests <- raft.RPC{Command: request, RespChan: make(chan raft.RPCResponse, 1)}:
	default:
	}
}

func toReply(response raft.RPCResponse) (reply, error) {
	switch r := response.Response.(type) {
	case *raft.AppendEntriesResponse:
		return reply{term: r.Term, last: r.LastLog, ok: r.Success}, response.Error
	case *raft.RequestVoteResponse:
		return reply{term: r.Term, ok: r.Granted}, response.Error
	case *raft.RequestPreVoteResponse:
		return reply{term: r.Term, ok: r.Granted}, response.Error
	default:
		return reply{}, response.Error
	}
}
