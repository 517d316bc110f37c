package hashiraft

import (
	"errors"
	"fmt"
	"io"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
)

// snapshotStore shows the library one snapshot: the state machine as it is.
// The library starts from its position, and asks for it to be sent.
type snapshotStore struct{ machine consensus.StateMachine }

// snapshotHandle takes the place of a snapshot's data between the store and the transport.
type snapshotHandle struct{ meta *raft.SnapshotMeta }

func (snapshotHandle) Read([]byte) (int, error) { return 0, io.EOF }
func (snapshotHandle) Close() error             { return nil }

func (s snapshotStore) describe() *raft.SnapshotMeta {
	at := s.machine.Position()
	return &raft.SnapshotMeta{
		Version:       raft.SnapshotVersionMax,
		ID:            "state",
		Index:         uint64(at.Index),
		Term:          uint64(at.Term),
		Configuration: toRaftConfiguration(at.Configuration),
		// The library takes a configuration at index zero for none.
		ConfigurationIndex: uint64(max(at.Configuration.Index, 1)),
	}
}

func (s snapshotStore) List() ([]*raft.SnapshotMeta, error) {
	return []*raft.SnapshotMeta{s.describe()}, nil
}

func (s snapshotStore) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta := s.describe()
	return meta, snapshotHandle{meta}, nil
}

func (snapshotStore) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return nil, errNoSnapshots
}

// InstallSnapshot returns only once the follower has a snapshot, or is no
// longer this node's follower in the request's term.
func (t *transport) InstallSnapshot(id raft.ServerID, _ raft.ServerAddress, request *raft.InstallSnapshotRequest, response *raft.InstallSnapshotResponse, data io.Reader) error {
	n, to := t.n, memberID(id)
	for pause := n.cfg.Heartbeat / 5; ; {
		f, err := n.prepareAppend(to, &appendRequest{term: request.Term})
		if err != nil {
			return err
		}
		if f == nil {
			return errRemoved
		}
		sent, err := consensus.SendSnapshot(t.ctx, n.cfg, to, consensus.Term(request.Term), n.leadsIn)
		if err == nil {
			// The library resumes after the index in its description, which
			// may be long out of date.
			if asked, ok := data.(snapshotHandle); ok {
				asked.meta.Index = uint64(sent.Index)
			}
			n.acknowledge(to, f, sent.Index, 0)
			response.Term, response.Success = request.Term, true
			return nil
		}
		if !errors.Is(err, consensus.ErrUnreachable) && t.ctx.Err() == nil {
			n.cfg.Logger.Warn("could not send a snapshot; will try again", "to", to, "error", err)
			pause = min(2*pause, n.cfg.Election)
		}
		if !sleep(t.ctx, pause) {
			return consensus.ErrStopped
		}
	}
}

func (n *node) acceptSnapshot(from consensus.ID, term consensus.Term, state io.Reader) error {
	if err := n.follow(from, term); err != nil {
		return err
	}
	staged, err := n.cfg.Machine.Stage(state)
	if err != nil {
		return err
	}
	if err := n.restartEngine(staged); err != nil {
		return err
	}
	return n.follow(from, term)
}

// follow gives the library a leader's heartbeat, and fails if its term is over.
func (n *node) follow(leader consensus.ID, term consensus.Term) error {
	answer, err := n.engine.Load().ask(&raft.AppendEntriesRequest{RPCHeader: header(leader), Term: uint64(term)})
	if err == nil && !answer.ok {
		return fmt.Errorf("its term %d is over", term)
	}
	return err
}

// replaceState installs a snapshot while no engine runs. A log that holds the
// snapshot's last entry stays, as this node may have acknowledged what follows.
func (n *node) replaceState(staged consensus.Staged) error {
	n.machineMu.Lock()
	defer n.machineMu.Unlock()
	at := staged.Position()
	if at.Index <= n.cfg.Machine.Position().Index {
		staged.Discard()
		return nil
	}
	// The position must never be ahead of a log that is kept.
	err := n.cfg.Log.Sync()
	if err != nil {
		staged.Discard()
		return fmt.Errorf("sync the log: %w", err)
	}
	if err = staged.Install(); err == nil {
		err = consensus.Align(n.cfg.Log, at)
	}
	if err != nil {
		return fmt.Errorf("install the snapshot at %d: %w", at.Index, err)
	}
	n.setApplied(at)
	n.cfg.Logger.Info("installed a snapshot", "index", at.Index)
	return nil
}
