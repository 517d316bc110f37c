package move

import (
	"strings"

	"github.com/rungkv/rung/modules/core/consensus"
)

// This file is the state of the model in model_test.go.

// budget bounds the search: each event uses up one of its kind.
type budget struct {
	writes, grants, attempts uint8
	// direct writes go straight to the source. crashes take a member, whose
	// request may still arrive.
	direct, crashes, polls, promotions uint8
}

// replica is the replicated state in a form that can be a map's key.
type replica struct {
	phase          uint8
	attempt, began uint8
	promised       uint8
	final, trailed uint8
	lease          bool
	history        string
}

func (r replica) state() State {
	s := State{Phase: Phase(r.phase), Stamp: Stamp{Attempt(r.attempt), Attempt(r.began)}, Whole: true, Final: int64(r.final), Trailed: int64(r.trailed)}
	for id := range consensus.ID(members) {
		if r.promised&(1<<id) != 0 {
			s.Promised = append(s.Promised, id)
		}
	}
	return s
}

func (r replica) revision() int64 { return int64(len(r.history)) }

// commit makes the result of a transition the state, unless it is a refusal.
func (r *replica) commit(s State, refusal error) bool {
	if refusal != nil {
		return false
	}
	r.phase, r.attempt, r.began, r.final, r.trailed, r.promised = uint8(s.Phase), uint8(s.Attempt), uint8(s.Began), uint8(s.Final), uint8(s.Trailed), 0
	for _, id := range s.Promised {
		r.promised |= 1 << id
	}
	return true
}

type requestStage uint8

const (
	idle requestStage = iota
	admitted
	sent
	answered
)

type member struct {
	// applied trails the log during a request. Between requests it does not matter,
	// since each begins with a read barrier.
	applied replica
	// restarted says that the member holds the state with which it all began.
	restarted bool

	stage    requestStage
	write    byte
	sentIn   Stamp
	revision uint8
}

type leaderStage uint8

const (
	resting leaderStage = iota
	awaitingPromises
	fencing
	reading
	reconciling
	checkingFence
	owning
	draining
	checkingSource
	handingBack
)

type leader struct {
	stage leaderStage
	lease bool
	final uint8
	at    Stamp
}

type world struct {
	left    budget
	log     replica
	members [members]member
	leaders [2]leader

	source      string
	sourceLease bool
	// fences has a bit for each attempt.
	fences uint8

	// Requests that are on their way, and may arrive at any time.
	orphan, replay byte
	lift           uint8
	poll           struct {
		sent, lease bool
		at          Stamp
	}

	// acknowledged has each write that must last at its revision, and "." elsewhere.
	acknowledged string
	leaseGranted bool
	// disturbed says that something other than the replay has had reason to reach a
	// trailing source.
	disturbed bool
}

func newWorld(b budget) world {
	return world{left: b, log: replica{phase: uint8(Following), attempt: 1, began: 1}}
}

// seen leaves out what no member acts on, so that equal worlds are found equal.
func (r replica) seen() replica {
	r.promised, r.trailed, r.lease, r.history = 0, 0, false, "........"[:len(r.history)]
	return r
}

func (w *world) acknowledge(write byte, revision int) {
	if write == grant {
		w.leaseGranted = true
		return
	}
	known := []byte(w.acknowledged + strings.Repeat(".", max(0, revision-len(w.acknowledged))))
	known[revision-1] = write
	w.acknowledged = string(known)
}

// toSource applies a write there, unless the source is fenced.
func (w *world) toSource(write byte) bool {
	switch {
	case w.fences != 0:
		return false
	case write == grant:
		w.sourceLease = true
	default:
		w.source += string(write)
	}
	return true
}

func spend(n *uint8) bool {
	if *n == 0 {
		return false
	}
	*n--
	return true
}
