package etcdraft

import (
	"context"
	"fmt"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/consensus/await"
)

// retryTimeoutNow steps this term's MsgTimeoutNow again. Raft ignores it while
// a change of configuration is unapplied.
func (n *node) retryTimeoutNow() {
	if n.timeoutNow != nil && consensus.Term(n.timeoutNow.GetTerm()) == n.hard.Term {
		n.step(n.timeoutNow)
	}
}

func (n *node) Transfer(ctx context.Context, to consensus.ID) error {
	// Once this node has stepped down, only time shows that the election failed.
	ctx, cancel := context.WithTimeout(ctx, 2*n.cfg.Election)
	defer cancel()
	var begunIn *leadership
	err := n.changed.Until(ctx, n.do, func() error {
		now := n.leadership.Load()
		switch {
		case now.leader == to && to != 0:
			return nil
		case begunIn == nil:
			if err := n.beginTransfer(to); err != nil {
				return err
			}
			begunIn = now
		case now == begunIn && n.raft.BasicStatus().LeadTransferee != uint64(to):
			return fmt.Errorf("etcdraft: member %v did not take over within %v", to, n.cfg.Election)
		case now != begunIn && now.leader != 0:
			return fmt.Errorf("%w, but not to member %v", consensus.ErrLeadershipLost, to)
		}
		return await.ErrNotYet
	})
	if err != nil && begunIn != nil {
		n.run(func() {
			// A transfer to the leader itself cancels the one in progress.
			if n.leadership.Load() == begunIn && n.raft.BasicStatus().LeadTransferee == uint64(to) {
				n.raft.TransferLeader(uint64(n.cfg.ID))
			}
		})
	}
	return err
}

func (n *node) beginTransfer(to consensus.ID) error {
	switch {
	case !n.leads():
		return consensus.ErrNotLeader
	case n.configuration.Role(to) != consensus.Voter:
		return fmt.Errorf("%w: member %v is not a voter", consensus.ErrInvalid, to)
	case n.raft.BasicStatus().LeadTransferee != 0:
		return consensus.ErrBusy
	}
	n.raft.TransferLeader(uint64(to))
	n.sendHeartbeat(to)
	return nil
}

// transferToLongestLog tells the voter with the longest log to campaign, so
// that a leader's removal does not cost an election timeout.
func (n *node) transferToLongestLog() {
	var successor, longest uint64
	n.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		if id != uint64(n.cfg.ID) && !progress.IsLearner && progress.Match >= longest {
			successor, longest = id, progress.Match
		}
	})
	n.send(&pb.Message{Type: pb.MsgTimeoutNow.Enum(), To: &successor, Term: new(uint64(n.hard.Term))}, false)
}
