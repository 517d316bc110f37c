package etcdraft

import (
	"context"
	"fmt"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/consensus/await"
)

// changeTypes gives the change that leads to each role.
var changeTypes = []pb.ConfChangeType{
	consensus.Absent:  pb.ConfChangeRemoveNode,
	consensus.Learner: pb.ConfChangeAddLearnerNode,
	consensus.Voter:   pb.ConfChangeAddNode,
}

// change is a committed change of configuration.
type change struct {
	step   *pb.ConfChange
	result consensus.Configuration
}

// decodeChange reads an entry that changes the given configuration. Its leader
// checked it against the same one, so a change that is not valid means damage.
func decodeChange(e *pb.Entry, from consensus.Configuration) (change, error) {
	if e.GetType() != pb.EntryConfChange {
		return change{}, fmt.Errorf("unknown kind %d", e.GetType())
	}
	step := new(pb.ConfChange)
	if err := proto.Unmarshal(e.Data, step); err != nil {
		return change{}, err
	}
	role := slices.Index(changeTypes, step.GetType())
	if role < 0 {
		return change{}, fmt.Errorf("unknown change %v", step.GetType())
	}
	result, err := from.With(consensus.ID(step.GetNodeId()), consensus.Role(role))
	result.Index = consensus.Index(e.GetIndex())
	return change{step: step, result: result}, err
}

func (n *node) Reconfigure(ctx context.Context, id consensus.ID, role consensus.Role) error {
	var proposedIn *leadership
	return n.changed.Until(ctx, n.do, func() error {
		if proposedIn != nil {
			switch {
			case n.configuration.Role(id) == role:
				return nil
			case n.leadership.Load() != proposedIn:
				return consensus.ErrLeadershipLost
			}
			return await.ErrNotYet
		}
		// Raft silently blanks a change that follows an unapplied one, or
		// that a leader is given before it has applied an entry of its term.
		switch {
		case !n.leads():
			return consensus.ErrNotLeader
		case !n.appliedInTerm():
			return await.ErrNotYet
		case n.reconfiguring:
			return consensus.ErrBusy
		}
		if _, err := n.configuration.With(id, role); err != nil || n.configuration.Role(id) == role {
			return err
		}
		if n.raft.ProposeConfChange(&pb.ConfChange{Type: changeTypes[role].Enum(), NodeId: new(uint64(id))}) != nil {
			return n.refusal()
		}
		n.reconfiguring, n.leaving, proposedIn = true, id == n.cfg.ID, n.leadership.Load()
		return await.ErrNotYet
	})
}

// inheritRemoval marks a new leader as leaving if an earlier term left its
// removal in the log. Raft does not campaign while a committed change is unapplied,
// nor win before its earlier writes are made, so the stored, uncommitted entries
// are all that need reading.
func (n *node) inheritRemoval() error {
	for next, last := n.hard.Commit+1, n.cfg.Log.Bounds().Last; next <= last; {
		records, err := n.cfg.Log.Records(next, last+1, maxMessageBytes)
		if err != nil {
			return err
		}
		for _, r := range records {
			if pb.EntryType(r.Kind) != pb.EntryConfChange {
				continue
			}
			var step pb.ConfChange
			if err := proto.Unmarshal(r.Data, &step); err != nil {
				return fmt.Errorf("entry %d: %w", r.Index, err)
			}
			if step.GetType() == pb.ConfChangeRemoveNode && step.GetNodeId() == uint64(n.cfg.ID) {
				n.leaving = true
			}
		}
		next += consensus.Index(len(records))
	}
	return nil
}

// applyConfChange makes raft use a configuration that the state machine has applied.
func (n *node) applyConfChange(c change) {
	if n.leads() && c.result.Role(n.cfg.ID) == consensus.Absent {
		n.transferToLongestLog()
	}
	n.raft.ApplyConfChange(c.step)
	n.configuration, n.reconfiguring = c.result, false
	n.sendHeartbeat(consensus.ID(c.step.GetNodeId()))
}
