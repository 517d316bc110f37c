package hashiraft

import (
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
)

// These are two of the library's three keys. The third holds the candidate that was voted
// for.
const (
	keyTerm     = "CurrentTerm"
	keyVoteTerm = "LastVoteTerm"
)

// stableStore is the library's view of the hard state. Only the main loop uses
// it. The library panics when a write fails, so a failure halts the node
// instead of being returned.
type stableStore struct {
	n *node
	// watched is closed once the node observes the engine. No term starts earlier.
	watched <-chan struct{}
	// voteTerm is kept until Set gives the candidate. Stored alone, it would turn
	// the previous vote into a vote of this term.
	voteTerm consensus.Term
}

func (s *stableStore) GetUint64(key []byte) (uint64, error) {
	hard := s.n.cfg.Log.HardState()
	if string(key) == keyVoteTerm {
		return uint64(hard.VoteTerm), nil
	}
	return uint64(hard.Term), nil
}

func (s *stableStore) SetUint64(key []byte, value uint64) error {
	term := consensus.Term(value)
	if string(key) != keyTerm {
		s.voteTerm = term
		return nil
	}
	hard := s.n.cfg.Log.HardState()
	if term == hard.Term {
		return nil
	}
	<-s.watched
	hard.Term = term
	s.store(hard)
	s.n.mu.Lock()
	defer s.n.mu.Unlock()
	s.n.setLeadership(leadership{term: term})
	return nil
}

func (s *stableStore) Get([]byte) ([]byte, error) {
	if vote := s.n.cfg.Log.HardState().Vote; vote != 0 {
		return []byte(serverID(vote)), nil
	}
	return nil, nil
}

func (s *stableStore) Set(_, candidate []byte) error {
	hard := s.n.cfg.Log.HardState()
	hard.Vote, hard.VoteTerm = memberID(raft.ServerID(candidate)), s.voteTerm
	s.store(hard)
	return nil
}

// store syncs the entries too, so a node that has left a term holds durably all
// that the library counted it for.
func (s *stableStore) store(hard consensus.HardState) {
	if s.n.ctx.Err() != nil {
		return
	}
	err := s.n.cfg.Log.SetHardState(hard)
	if err == nil {
		err = s.n.cfg.Log.Sync()
	}
	if err != nil {
		_ = s.n.fail(fmt.Errorf("store the term and vote: %w", err))
	}
}
