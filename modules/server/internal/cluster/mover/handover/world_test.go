package handover

import (
	"strings"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// This file is the state of the model in model_test.go. A world is comparable, and
// small, because a search makes millions.

// budget bounds the search: each event uses up one of its kind.
type budget struct {
	writes, grants, cutOvers, returns, openings uint8
	// direct writes go straight to the source. crashes take a member, whose
	// request may still arrive.
	direct, crashes, polls uint8
	// late requests of a closing or an opening arrive at any time after their guard.
	late                           uint8
	promotions, abandons, restores uint8
	// authOff says that the open source takes any request.
	authOff bool
	// inPlace adds the node.
	inPlace bool
}

// history has one letter for each revision.
type history string

// with returns h with a write at a revision, and "." for any that it skips.
func (h history) with(write byte, revision int) history {
	known := []byte(string(h) + strings.Repeat(".", max(0, revision-len(h))))
	known[revision-1] = write
	return history(known)
}

func (h history) has(write byte, revision int) bool {
	return revision <= len(h) && h[revision-1] == write
}

// key is a [move.Key] of one byte, or zero for none.
type key uint8

func keyOf(k move.Key) key {
	if k == "" {
		return 0
	}
	return key(k[0])
}

func (k key) real() move.Key {
	if k == 0 {
		return ""
	}
	return move.Key([]byte{byte(k)})
}

type stamp struct{ attempt, began uint8 }

func stampOf(at move.Stamp) stamp { return stamp{uint8(at.Attempt), uint8(at.Began)} }

func (s stamp) real() move.Stamp {
	return move.Stamp{Attempt: move.Attempt(s.attempt), Began: move.Attempt(s.began)}
}

// replica is the replicated state.
type replica struct {
	history        history
	at             stamp
	phaseNumber    uint8
	promised       uint8
	final, trailed uint8
	key            key
	closed, lease  bool
}

var promisers = [1 << members][]consensus.ID{nil, {0}, {1}, {0, 1}}

func (r *replica) phase() move.Phase { return move.Phase(r.phaseNumber) }
func (r *replica) revision() int64   { return int64(len(r.history)) }

func (r *replica) state() move.State {
	return move.State{
		Phase: r.phase(), Stamp: r.at.real(), Whole: true, Final: int64(r.final), Trailed: int64(r.trailed),
		Promised: promisers[r.promised], Safeguards: move.Safeguards{Key: r.key.real(), Closed: r.closed},
	}
}

// commit makes the result of a transition the state, unless it is a refusal.
func (r *replica) commit(s move.State, refusal error) bool {
	if refusal != nil {
		return false
	}
	r.phaseNumber, r.at, r.final, r.trailed = uint8(s.Phase), stampOf(s.Stamp), uint8(s.Final), uint8(s.Trailed)
	r.key, r.closed, r.promised = keyOf(s.Key), s.Closed, 0
	for _, id := range s.Promised {
		r.promised |= 1 << id
	}
	return true
}

// seen leaves out what no member acts on, so that equal worlds are found equal.
func (r *replica) seen() replica {
	return replica{history: history("........"[:len(r.history)]), at: r.at, phaseNumber: r.phaseNumber, final: r.final}
}

// fences has a bit for each attempt, and the highest for the final fence.
type fences uint16

const finalFence fences = 1 << 15

func fenceOf(id uint64) fences { return 1 << (id % 16) }

// etcd is the source.
type etcd struct {
	history history
	fences  fences
	lease   bool
	// user is the password of Rung's user, if that exists.
	user key
	// shut says that only Rung's user and a root certificate are let in. final says that
	// the record has given up the way back.
	shut, final bool
	// marked says that an abandon has left its lease.
	marked bool
}

// write applies a write or a grant, unless the source is fenced.
func (e *etcd) write(write byte) bool {
	switch {
	case e.fences != 0:
		return false
	case write == grant:
		e.lease = true
	default:
		e.history += history(write)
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
	sentIn   stamp
	revision uint8
}

// leader is an [Attempt], and its place in a procedure.
type leader struct {
	task task
	// step is the next in the list, and made counts its requests so far.
	step, made uint8

	at      stamp
	key     key
	reached uint8
	lease   bool
	// compared is the revision at which a restored source was found equal.
	compared uint8
}

// request is one of a closing or an opening.
type request struct {
	change change
	key    key
	// withKey says that it is sent as Rung's user, and not as the operator.
	withKey bool
}

type world struct {
	log     replica
	source  etcd
	members [members]member
	leaders [2]leader
	node    node
	left    budget

	// Requests that are on their way, and may arrive at any time.
	orphan, replay byte
	lift           fences
	late           request
	poll           struct {
		sent, lease bool
		at          stamp
	}

	// abandoning says that an abandon has deleted Rung's user, and unaware that some
	// member has yet to look. abandoned lasts from its end until a new cut-over.
	abandoning, unaware, abandoned bool
	// restored says that the source has been restored, and has yet to be closed.
	restored bool

	// The acknowledged writes that each side has decided, at their revisions.
	bySource, byRung history
	leaseGranted     bool
	// disturbed says that something other than the replay has had reason to reach a
	// trailing source.
	disturbed bool
}

func newWorld(b budget) world {
	log := replica{phaseNumber: uint8(move.Following), at: stamp{1, 1}}
	return world{left: b, log: log, node: node{applied: log.view(), durable: log.view()}}
}

// takesKey reports whether the source runs a request that is sent as Rung's user.
func (w *world) takesKey(k key) bool {
	return k != 0 && k == w.source.user || w.left.authOff && !w.source.shut
}

// letsIn reports whether the source runs a request that may also use the operator's login.
func (w *world) letsIn(k key) bool { return !w.source.shut || w.takesKey(k) }

// looksAbandoned is what gate.Look would find now.
func (w *world) looksAbandoned() bool {
	if w.log.closed {
		return w.source.user != w.log.key && !w.restored
	}
	return w.source.marked
}

func (w *world) sourceDecides() bool { return w.log.phase().Mirrors() || w.abandoned }

func spend(n *uint8) bool {
	if *n == 0 {
		return false
	}
	*n--
	return true
}
