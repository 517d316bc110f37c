package etcdraft

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/rungkv/rung/modules/core/consensus"
)

// A snapshot's stream carries the leader's term in eight bytes and then the
// state machine's own stream. The follower answers with one byte once it has
// dealt with the snapshot, and closes the stream without one if it cannot.
const snapshotReceipt = 1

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
		return // The outcome of the one under way answers for both.
	}
	n.sending[to] = true
	n.workers.Go(func() {
		err := n.sendSnapshot(to, term)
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
			n.greet(to)
		})
	})
}

func (n *node) sendSnapshot(to consensus.ID, term consensus.Term) (err error) {
	stream, err := n.cfg.Transport.Stream(n.ctx, to)
	if err != nil {
		return err
	}
	closeStream := func() { _ = stream.Close() } // The receipt, not this, tells of success.
	defer closeStream()
	defer context.AfterFunc(n.ctx, closeStream)()

	snapshot, err := n.cfg.Machine.Snapshot()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, snapshot.Close()) }()
	if n.Status().Term != term { // The state may hold what a later leader committed.
		return consensus.ErrLeadershipLost
	}
	n.cfg.Logger.Info("sending a snapshot", "to", to, "index", snapshot.Position().Index)
	if err = binary.Write(stream, binary.BigEndian, term); err == nil {
		_, err = snapshot.WriteTo(stream)
	}
	if err != nil {
		return err
	}
	if _, err := io.ReadFull(stream, make([]byte, 1)); err != nil {
		return fmt.Errorf("no receipt: %w", err)
	}
	return nil
}

func (n *node) receiveSnapshot(from consensus.ID, stream io.ReadWriter) {
	if !n.receiving.CompareAndSwap(false, true) {
		return
	}
	err := n.acceptSnapshot(from, stream)
	n.receiving.Store(false)
	if err == nil {
		_, err = stream.Write([]byte{snapshotReceipt})
	}
	if err != nil && n.ctx.Err() == nil {
		n.cfg.Logger.Warn("could not receive a snapshot", "from", from, "error", err)
	}
}

// acceptSnapshot stages a snapshot, offers it to raft, and waits until it is
// installed if raft wants it.
func (n *node) acceptSnapshot(from consensus.ID, stream io.Reader) error {
	var term consensus.Term
	if err := binary.Read(stream, binary.BigEndian, &term); err != nil {
		return err
	}
	if term == 0 || term < n.Status().Term {
		return fmt.Errorf("its term %d is over", term)
	}
	staged, err := n.cfg.Machine.Stage(stream)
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
