package consensussuite

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/rungkv/rung/modules/core/consensus"
)

const maxViolations = 10

// event is an applied command or configuration.
type event struct {
	Index         consensus.Index
	Command       string
	Configuration string
}

// checker records violations of Raft's safety properties in a whole cluster,
// across restarts.
type checker struct {
	mu         sync.Mutex
	violations []error
	// history is the one sequence that every state machine must follow.
	history []event
	leaders map[consensus.Term]consensus.ID
	logs    map[consensus.ID]*memoryLog
	// reconfigured is set once the voters that commit an entry may differ from
	// those at its index.
	reconfigured bool
}

func newChecker() *checker {
	return &checker{leaders: map[consensus.Term]consensus.ID{}, logs: map[consensus.ID]*memoryLog{}}
}

// violate records a violation, and returns it.
func (r *checker) violate(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.violations) < maxViolations {
		r.violations = append(r.violations, err)
	}
	return err
}

func (r *checker) err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(r.violations...)
}

func (r *checker) watchLog(id consensus.ID, log *memoryLog) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.logs[id] = log
}

func (r *checker) expectReconfiguration() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reconfigured = true
}

// checkAgreement checks the event that a member applies after count others.
func (r *checker) checkAgreement(id consensus.ID, count int, e event) {
	r.mu.Lock()
	if count == len(r.history) {
		r.history = append(r.history, e)
	}
	agreed := r.history[count]
	r.mu.Unlock()
	if e != agreed {
		_ = r.violate("disagreement: member %v applied %.60q at %d where another applied %.60q at %d",
			id, e.Command+e.Configuration, e.Index, agreed.Command+agreed.Configuration, agreed.Index)
	}
}

// checkDurability checks an entry that a member is about to apply.
func (r *checker) checkDurability(id consensus.ID, e consensus.Entry, voters []consensus.ID) {
	r.mu.Lock()
	local, checkMajority, copies := r.logs[id], !r.reconfigured, make([]*memoryLog, len(voters))
	for i, voter := range voters {
		copies[i] = r.logs[voter]
	}
	r.mu.Unlock()
	if !local.holdsDurably(e.Index, e.Term) {
		_ = r.violate("durability: member %v applied entry %d before syncing it", id, e.Index)
	}
	count := 0
	for _, log := range copies {
		if log != nil && log.holdsDurably(e.Index, e.Term) {
			count++
		}
	}
	if checkMajority && count <= len(voters)/2 {
		_ = r.violate("durability: member %v applied entry %d, which %d of %d voters have synced", id, e.Index, count, len(voters))
	}
}

func (r *checker) checkLeader(leader consensus.ID, term consensus.Term) {
	r.mu.Lock()
	elected := leader != 0 && r.leaders[term] == 0
	if elected {
		r.leaders[term] = leader
	}
	first, logs, checkMajority := r.leaders[term], slices.Collect(maps.Values(r.logs)), elected && !r.reconfigured
	r.mu.Unlock()
	if checkMajority {
		voters := len(logs)
		if votes := len(slices.DeleteFunc(logs, func(l *memoryLog) bool { return !l.votedDurably(leader, term) })); votes <= voters/2 {
			_ = r.violate("durability: member %v leads in term %d, but %d of %d voters have synced a vote for it", leader, term, votes, voters)
		}
	}
	if leader != 0 && leader != first {
		_ = r.violate("two leaders: %v and %v in term %d", first, leader, term)
	}
}

// lastApplied returns the highest index of an event applied anywhere.
func (r *checker) lastApplied() consensus.Index {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.history) == 0 {
		return 0
	}
	return r.history[len(r.history)-1].Index
}
