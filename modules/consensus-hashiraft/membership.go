package hashiraft

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/consensus/await"
)

func (n *node) Reconfigure(ctx context.Context, id consensus.ID, role consensus.Role) error {
	var proposedIn *leadership
	return n.changed.Until(ctx, n.locked, func() error {
		present := n.applied.Configuration
		if proposedIn != nil {
			now := n.leadership.Load()
			// A leader steps down when its removal commits, before applying it.
			applying := id == n.cfg.ID && n.applied.Index < n.commitAtStepDown
			switch {
			case present.Role(id) == role:
				return nil
			case now != proposedIn && !applying:
				return consensus.ErrLeadershipLost
			}
			return await.ErrNotYet
		}
		switch {
		case !n.leads() || n.leading.transferring:
			return consensus.ErrNotLeader
		case !n.appliedInTerm():
			return await.ErrNotYet
		case n.leading.reconfiguring:
			return consensus.ErrBusy
		}
		if _, err := present.With(id, role); err != nil || present.Role(id) == role {
			return err
		}
		n.leading.reconfiguring, n.leading.leaving, proposedIn = true, 0, n.leadership.Load()
		if role == consensus.Absent {
			n.leading.leaving = id
		}
		n.workers.Go(func() { n.requestRole(proposedIn, id, role) })
		return await.ErrNotYet
	})
}

// requestRole returns once the main loop has taken the change, or the leadership
// has ended.
func (n *node) requestRole(in *leadership, id consensus.ID, role consensus.Role) {
	err := n.changed.Until(n.ctx, n.locked, func() error {
		switch {
		case n.leadership.Load() != in:
			return consensus.ErrLeadershipLost
		case n.leading.leaving == n.cfg.ID && n.leading.unapplied > 0: // The change could overtake them.
			return await.ErrNotYet
		}
		return nil
	})
	if err != nil {
		return
	}
	e, name := n.engine.Load(), serverID(id)
	switch role {
	case consensus.Absent:
		e.raft.RemoveServer(name, 0, 0)
	case consensus.Learner:
		e.raft.AddNonvoter(name, raft.ServerAddress(name), 0, 0)
	case consensus.Voter:
		e.raft.AddVoter(name, raft.ServerAddress(name), 0, 0)
	}
}

func serverID(id consensus.ID) raft.ServerID { return raft.ServerID(id.String()) }

// memberID returns zero for a name that is not a member's, such as the empty one.
func memberID(name raft.ServerID) consensus.ID {
	if name == "" {
		return 0
	}
	id, err := strconv.ParseUint(string(name), 16, 64)
	if err != nil {
		return 0
	}
	return consensus.ID(id)
}

func toRaftConfiguration(c consensus.Configuration) raft.Configuration {
	var result raft.Configuration
	for _, id := range slices.Concat(c.Voters, c.Learners) {
		server := raft.Server{ID: serverID(id), Address: raft.ServerAddress(serverID(id)), Suffrage: raft.Nonvoter}
		if c.Role(id) == consensus.Voter {
			server.Suffrage = raft.Voter
		}
		result.Servers = append(result.Servers, server)
	}
	return result
}

// decodeConfiguration reads the data of the configuration entry at index.
func decodeConfiguration(index consensus.Index, data []byte) (c consensus.Configuration, err error) {
	defer func() {
		if cause := recover(); cause != nil { // The library's way of reporting bad data.
			err = fmt.Errorf("entry %d: %v", index, cause)
		}
	}()
	c.Index = index
	for _, server := range raft.DecodeConfiguration(data).Servers {
		switch id := memberID(server.ID); {
		case id == 0:
			return c, fmt.Errorf("entry %d: %q is not a member ID", index, server.ID)
		case server.Suffrage == raft.Voter:
			c.Voters = append(c.Voters, id)
		default:
			c.Learners = append(c.Learners, id)
		}
	}
	slices.Sort(c.Voters)
	slices.Sort(c.Learners)
	return c, nil
}
