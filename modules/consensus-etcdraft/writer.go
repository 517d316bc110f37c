package etcdraft

import (
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/consensus/await"
)

// write is one of raft's requests to the log.
type write struct {
	// snapshot, if not nil, is installed before the entries are appended.
	snapshot *incoming
	entries  []*pb.Entry
	// responses are released once this and all earlier writes are durable.
	responses []*pb.Message
}

func (n *node) queueWrite(m *pb.Message) {
	w := write{entries: m.Entries, responses: m.Responses}
	if m.Snapshot != nil {
		w.snapshot, n.offered = n.offered, nil
		n.restored = w.snapshot.at.Index
		n.configuration = w.snapshot.at.Configuration
	}
	n.writes = append(n.writes, w)
	await.Wake(n.wakeWriter)
}

func (n *node) runWriter() {
	var group []write
	for {
		select {
		case <-n.wakeWriter:
		case <-n.ctx.Done():
			return
		}
		n.mu.Lock()
		group, n.writes = n.writes, group[:0]
		hard := n.hard
		n.mu.Unlock()
		if len(group) == 0 {
			continue
		}
		if err := n.persist(group, hard); err != nil {
			discardSnapshots(group)
			n.fail(fmt.Errorf("etcdraft: write the log: %w", err))
			return
		}
		n.run(func() { n.release(group) })
		clear(group)
	}
}

// persist makes a group of writes durable with one sync. A crash may keep any
// prefix of them, so a term precedes its entries and a commit index follows
// those that it covers.
func (n *node) persist(group []write, hard consensus.HardState) error {
	log := n.cfg.Log
	stored := log.HardState()
	dirty := stored.Term != hard.Term || stored.Vote != hard.Vote || stored.VoteTerm != hard.VoteTerm
	if dirty {
		if err := n.storeVote(hard); err != nil {
			return err
		}
	}
	for _, w := range group {
		if w.snapshot != nil {
			if err := n.install(w.snapshot); err != nil {
				return err
			}
		}
		if len(w.entries) > 0 {
			dirty = true
			if err := log.Append(toRecords(w.entries)); err != nil {
				return err
			}
		}
	}
	if !dirty {
		return nil
	}
	// Raft counts on a member that holds a change of configuration to
	// remember that the one before it is committed.
	return n.syncCommit(hard.Commit)
}

// storeVote writes hard's term and vote, and leaves the commit index as it is.
func (n *node) storeVote(hard consensus.HardState) error {
	n.storeMu.Lock()
	defer n.storeMu.Unlock()
	hard.Commit = n.cfg.Log.HardState().Commit
	return n.cfg.Log.SetHardState(hard)
}

// syncCommit raises the stored commit index to an entry that the log holds, and
// syncs the log.
func (n *node) syncCommit(commit consensus.Index) (err error) {
	n.storeMu.Lock()
	if stored := n.cfg.Log.HardState(); stored.Commit < commit {
		stored.Commit = commit
		err = n.cfg.Log.SetHardState(stored)
	}
	n.storeMu.Unlock()
	if err != nil {
		return err
	}
	return n.cfg.Log.Sync()
}

// release delivers the responses of a durable group. The caller holds mu.
func (n *node) release(group []write) {
	// Of several acknowledgements to one leader, only the highest is sent.
	var highest *pb.Message
	why := ordinary
	for _, w := range group {
		for _, m := range w.responses {
			switch {
			case m.GetTo() == uint64(n.cfg.ID):
				if isAcknowledgement(m) {
					why = afterAcknowledgement
				}
				n.step(m)
			case !isAcknowledgement(m):
				n.send(m, false)
			case highest != nil && (highest.GetTo() != m.GetTo() || highest.GetTerm() != m.GetTerm()):
				n.send(highest, false)
				highest = m
			case m.GetIndex() >= highest.GetIndex():
				highest = m
			}
		}
		if w.snapshot != nil {
			n.setApplied(w.snapshot.at.Index, w.snapshot.at.Term)
			close(w.snapshot.installed)
		}
	}
	if highest != nil {
		n.send(highest, false)
	}
	n.dispatch(why)
}

// closeWrites ends the writer's work once every goroutine has returned. It
// stores the commit index if it can, so that a restarted member applies what it
// knew to be committed without waiting for a leader.
func (n *node) closeWrites() error {
	discardSnapshots(n.writes)
	if n.failed || len(n.writes) > 0 || n.hard == n.cfg.Log.HardState() {
		return nil
	}
	err := n.cfg.Log.SetHardState(n.hard)
	if err == nil {
		err = n.cfg.Log.Sync()
	}
	if err != nil {
		return fmt.Errorf("etcdraft: store the commit index: %w", err)
	}
	return nil
}

func discardSnapshots(writes []write) {
	for _, w := range writes {
		if w.snapshot != nil && w.snapshot.staged != nil {
			w.snapshot.staged.Discard()
		}
	}
}
