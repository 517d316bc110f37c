package etcdraft

import (
	"fmt"
	"io"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/rungkv/rung/modules/core/consensus"
)

// incoming is a snapshot that has been staged.
type incoming struct {
	at consensus.Position
	// staged is nil once Install has been called.
	staged    consensus.Staged
	installed chan struct{}
}

// startSnapshot sends the state machine's present state, which may be newer
// than the one that raft asked for. The caller holds mu.
func (n *node) startSnapshot(to consensus.ID, term consensus.Term) {
	if n.sending[to] {
		return // Raft takes the outcome of the snapshot under way for this one too.
	}
	n.sending[to] = true
	n.workers.Go(func() {
		_, err := consensus.SendSnapshot(n.ctx, n.cfg, to, term, n.leadsIn)
		if err != nil && n.ctx.Err() == nil {
			n.cfg.Logger.Warn("could not send a snapshot; will try again", "to", to, "error", err)
		}
		n.run(func() {
			delete(n.sending, to)
			if err != nil || term != n.hard.Term {
				n.raft.ReportSnapshot(uint64(to), raft.SnapshotFailure)
				return
			}
			n.raft.ReportSnapshot(uint64(to), raft.SnapshotFinish)
			n.sendHeartbeat(to)
		})
	})
}

// acceptSnapshot stages a snapshot, offers it to raft, and waits until it is
// installed if raft wants it.
func (n *node) acceptSnapshot(from consensus.ID, term consensus.Term, state io.Reader) error {
	if term == 0 || term < n.Status().Term {
		return fmt.Errorf("its term %d is over", term)
	}
	staged, err := n.cfg.Machine.Stage(state)
	if err != nil {
		return err
	}
	in := &incoming{at: staged.Position(), staged: staged, installed: make(chan struct{})}
	taken := false
	err = n.do(func() error {
		n.offered = in
		defer func() { taken, n.offered = n.offered == nil, nil }()
		n.step(&pb.Message{
			Type:     pb.MsgSnap.Enum(),
			From:     new(uint64(from)),
			To:       new(uint64(n.cfg.ID)),
			Term:     new(uint64(term)),
			Snapshot: toSnapshot(in.at),
		})
		n.dispatch(ordinary)
		return nil
	})
	if !taken {
		staged.Discard()
		return err
	}
	select {
	case <-in.installed:
		return nil
	case <-n.ctx.Done():
		return consensus.ErrStopped
	}
}

// install replaces the state and the log with a snapshot. The writer calls it.
func (n *node) install(in *incoming) error {
	n.machineMu.Lock()
	defer n.machineMu.Unlock()
	staged := in.staged
	in.staged = nil
	if err := staged.Install(); err != nil {
		return fmt.Errorf("install the snapshot at %d: %w", in.at.Index, err)
	}
	n.cfg.Logger.Info("installed a snapshot", "index", in.at.Index)
	return n.cfg.Log.Reset(in.at.Index, in.at.Term)
}
