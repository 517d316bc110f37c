package move

import (
	"fmt"
	"strings"

	"github.com/rungkv/rung/modules/core/consensus"
)

// This file is a model of a move: two members, the source, and up to two leaders
// that each may be in the middle of a step. It runs the real transitions.
//
// A leader may stop after any request, which is a crash or a lost reply. It may also
// wait for any time before a request while others abort its attempt and begin their
// own, which makes that request a late message from a replaced leader.
//
// A history is a string with one letter for each revision.

const (
	members   = 2
	clusterID = 7
	grant     = 'L'
)

// flaw is a fault that is planted in the model's members or leaders.
type flaw string

const (
	skippedPromise     flaw = "a skipped promise"
	earlyPromise       flaw = "a promise before the drain"
	forwardsAtStart    flaw = "forwarding before catching up"
	noSpaceFence       flaw = "NOSPACE as the fence"
	sharedFence        flaw = "one fence for all attempts"
	liftBeforeAbort    flaw = "lifting the fence before the abort"
	onlyLatestLifted   flaw = "forgetting the fences of earlier attempts"
	leaseNotReconciled flaw = "a lease not reconciled"
	unstampedLeases    flaw = "leases that were read before the cut-over"
	trustedRevision    flaw = "trusting the source's revision in the trail"
	writesDuringReturn flaw = "writes during a return"
	ackedWithoutCopy   flaw = "an answer without the copy"
)

// model is the rules by which a world changes.
type model struct{ flaw flaw }

// event changes a world, and reports false if it is not possible there.
type event struct {
	name string
	run  func(*world) bool
}

func (m model) events() []event {
	events := []event{
		{"a client deletes on the source", m.writeDirectly},
		{"a crashed member's request arrives", func(w *world) bool {
			write := w.orphan
			w.orphan = 0
			if write != 0 {
				w.toSource(write)
			}
			return write != 0
		}},
		{"a revision is mirrored", func(w *world) bool {
			s := w.log.state()
			if s.Mirror(s.Stamp) != nil || len(w.source) <= len(w.log.history) {
				return false
			}
			w.log.history += string(w.source[len(w.log.history)])
			return true
		}},
		{"the leases are polled", func(w *world) bool {
			w.poll.sent, w.poll.lease, w.poll.at = true, w.sourceLease, w.log.state().Stamp
			return Phase(w.log.phase) == Following && spend(&w.left.polls)
		}},
		{"the polled leases arrive", m.applyPoll},
		{"the attempt is aborted", func(w *world) bool { return w.log.commit(w.log.state().Abort(w.log.state().Stamp)) }},
		{"a disarm is sent", m.sendLift},
		{"the disarm arrives", func(w *world) bool {
			lifted := w.lift
			w.fences, w.lift = w.fences&^lifted, 0
			return lifted != 0
		}},
		{"a revision is sent to the source", func(w *world) bool {
			if !Phase(w.log.phase).Replays() || w.replay != 0 || len(w.source) != int(w.log.trailed) || len(w.log.history) <= len(w.source) {
				return false
			}
			w.replay = w.log.history[len(w.source)]
			return true
		}},
		{"the replayed revision arrives", func(w *world) bool {
			write := w.replay
			w.replay = 0
			// The guard makes a repeat do nothing.
			if write != 0 && strings.IndexByte(w.source, write) < 0 {
				w.toSource(write)
			}
			return write != 0
		}},
		{"the source's next revision is compared", m.confirm},
		{"the cluster is promoted", func(w *world) bool {
			if !spend(&w.left.promotions) || !w.log.commit(w.log.state().Promote(w.log.state().Stamp, w.log.revision(), "")) {
				return false
			}
			w.log.history += "###"
			return true
		}},
	}
	for i := range members {
		events = append(events, m.memberEvents(i)...)
	}
	for i := range len(world{}.leaders) {
		events = append(events, m.leaderEvents(i)...)
	}
	return events
}

func (m model) writeDirectly(w *world) bool {
	if !spend(&w.left.direct) || w.fences != 0 && m.flaw != noSpaceFence {
		return false
	}
	w.source += string('x' + w.left.direct)
	if Phase(w.log.phase).Mirrors() {
		w.acknowledge(w.source[len(w.source)-1], len(w.source))
	} else {
		w.disturbed = true
	}
	return true
}

func (m model) applyPoll(w *world) bool {
	poll, s := w.poll, w.log.state()
	if w.poll = (world{}).poll; m.flaw == unstampedLeases {
		poll.at = s.Stamp
	}
	if poll.sent && s.Reconcile(poll.at) == nil {
		w.log.lease = poll.lease
	}
	return poll.sent
}

func (m model) fence(a Attempt) uint8 {
	if m.flaw == sharedFence {
		a = 1
	}
	return 1 << a
}

// liftable returns the fences on the source that the leader would disarm now.
func (m model) liftable(w *world) (fences uint8) {
	s := w.log.state()
	for a := Attempt(1); a <= s.Attempt; a++ {
		lifts := s.Lifts(clusterID, FenceOf(clusterID, a))
		switch m.flaw {
		case liftBeforeAbort:
			lifts = true
		case sharedFence, onlyLatestLifted:
			lifts = lifts && a == s.Attempt
		}
		if lifts {
			fences |= m.fence(a) & w.fences
		}
	}
	return fences
}

func (m model) sendLift(w *world) bool {
	if w.lift != 0 {
		return false
	}
	w.lift = m.liftable(w)
	return w.lift != 0
}

func (m model) confirm(w *world) bool {
	s, next := w.log.state(), int(w.log.trailed)
	switch {
	case len(w.source) <= next:
		return false
	case next < len(w.log.history) && (w.source[next] == w.log.history[next] || m.flaw == trustedRevision):
		return w.log.commit(s.Trail(s.Stamp, s.Trailed+1))
	default:
		return w.log.commit(s.Detach(s.Stamp, ""))
	}
}

func (m model) memberEvents(i int) []event {
	named := func(what string, run func(*world, *member) bool) event {
		return event{fmt.Sprintf("member %d %s", i, what), func(w *world) bool { return run(w, &w.members[i]) }}
	}
	return []event{
		named("catches up", func(w *world, self *member) bool {
			self.applied = w.log.seen()
			return self.stage != idle
		}),
		named("takes a write", func(w *world, self *member) bool {
			// The members are alike, so the last takes the first write.
			return (i == members-1 || w.members[members-1].stage != idle) && spend(&w.left.writes) && m.admit(w, self, 'a'+w.left.writes)
		}),
		named("takes a grant", func(w *world, self *member) bool {
			return i == members-1 && spend(&w.left.grants) && m.admit(w, self, grant)
		}),
		named("forwards", func(_ *world, self *member) bool {
			if self.stage != admitted {
				return false
			}
			if self.stage = sent; !(State{Phase: Following, Stamp: self.sentIn}).Continues(self.applied.state()) {
				*self = member{}
			}
			return true
		}),
		named("is answered by the source", func(w *world, self *member) bool {
			if self.stage != sent {
				return false
			}
			if !w.toSource(self.write) {
				*self = member{}
				return true
			}
			self.stage, self.revision = answered, uint8(len(w.source))
			return true
		}),
		named("answers its client", func(w *world, self *member) bool {
			if self.stage != answered || len(self.applied.history) < int(self.revision) {
				return false
			}
			if self.applied.state().Copied(self.sentIn, int64(self.revision)) || m.flaw == ackedWithoutCopy {
				w.acknowledge(self.write, int(self.revision))
			}
			*self = member{}
			return true
		}),
		named("promises", func(w *world, self *member) bool {
			s := self.applied.state()
			if self.stage == idle {
				s = w.log.state()
			}
			return s.Phase == CuttingOver && (self.stage != sent || m.flaw == earlyPromise) && w.log.commit(w.log.state().Promise(s.Stamp, consensus.ID(i)))
		}),
		named("crashes", func(w *world, self *member) bool {
			if self.stage == sent {
				w.orphan, w.disturbed = self.write, true
			}
			*self = member{restarted: true}
			return i == members-1 && spend(&w.left.crashes)
		}),
	}
}

// admit takes a client's request through the log, or past the read barrier.
func (m model) admit(w *world, self *member, write byte) bool {
	if self.stage != idle {
		return false
	}
	applied := w.log.seen()
	if m.flaw == forwardsAtStart && self.restarted {
		applied = newWorld(budget{}).log
	}
	switch phase := Phase(w.log.phase); {
	case Phase(applied.phase) == Following:
		*self = member{applied: applied, stage: admitted, write: write, sentIn: applied.state().Stamp}
	case !phase.Owns() && (phase != Returning || m.flaw != writesDuringReturn):
		return false
	case write == grant:
		w.log.lease, w.leaseGranted = true, true
	default:
		w.log.history += string(write)
		w.acknowledge(write, len(w.log.history))
	}
	return true
}

func (m model) leaderEvents(i int) []event {
	named := func(what string, run func(*world, *leader) bool) event {
		return event{fmt.Sprintf("leader %d %s", i, what), func(w *world) bool { return run(w, &w.leaders[i]) }}
	}
	begin := func(transition func(State, Stamp) (State, error), first leaderStage) func(*world, *leader) bool {
		return func(w *world, l *leader) bool {
			// The leaders are alike, so the second begins only beside the first.
			if s := w.log.state(); l.stage != resting || i > 0 && w.leaders[0].stage == resting || !spend(&w.left.attempts) || !w.log.commit(transition(s, s.Stamp)) {
				return false
			}
			*l = leader{stage: first, at: w.log.state().Stamp}
			return true
		}
	}
	return []event{
		named("begins a cut-over", begin(State.CutOver, awaitingPromises)),
		named("begins a return", begin(State.Back, draining)),
		named("goes on", m.advance),
		named("stops", func(_ *world, l *leader) bool {
			*l = leader{}
			return true
		}),
	}
}

// advance takes a leader's next step, as package mover orders them.
func (m model) advance(w *world, l *leader) bool {
	s, forwarders := w.log.state(), []consensus.ID{0, 1}
	if m.flaw == skippedPromise {
		forwarders = forwarders[:1]
	}
	possible := true
	switch l.stage {
	case resting:
		return false
	case awaitingPromises:
		possible = s.Phase == CuttingOver && len(s.Awaited(forwarders)) == 0
	case fencing:
		w.fences |= m.fence(l.at.Attempt)
	case reading:
		l.final, l.lease = uint8(len(w.source)), w.sourceLease
	case reconciling:
		if possible = len(w.log.history) >= int(l.final) && s.Reconcile(l.at) == nil; m.flaw != leaseNotReconciled {
			w.log.lease = l.lease
		}
	case checkingFence:
		possible = w.fences&m.fence(l.at.Attempt) != 0 && len(w.source) == int(l.final)
	case owning:
		possible = w.log.commit(s.Own(l.at, forwarders, int64(l.final), w.log.revision()))
		*l = leader{}
		return possible
	case draining:
		possible = s.Phase.Replays() && s.Began == l.at.Began && s.Trailed == w.log.revision() && (w.sourceLease || !w.log.lease || w.toSource(grant))
		l.final = uint8(len(w.log.history))
	case checkingSource:
		possible = len(w.source) == int(l.final)
	case handingBack:
		possible = w.log.commit(s.HandBack(l.at, int64(l.final), w.log.revision()))
		*l = leader{}
		return possible
	}
	l.stage++
	return possible
}

// violation names the first promise of a move that a world breaks.
func (m model) violation(w world) string {
	phase := Phase(w.log.phase)
	history, lease := w.log.history, w.log.lease
	if phase.Mirrors() {
		history, lease = w.source, w.sourceLease
	}
	for i := range len(w.acknowledged) {
		// A promotion loses what was written straight to the source.
		if write := w.acknowledged[i]; write != '.' && (i >= len(history) || history[i] != write) && (phase != Finalized || write < 'x') {
			return "an acknowledged write is lost"
		}
	}
	switch {
	case w.leaseGranted && !lease && phase != Finalized:
		return "a lease is lost"
	case phase.Mirrors() && !strings.HasPrefix(w.source, w.log.history):
		return "the copy is not the source's"
	case phase == Detached && !w.disturbed:
		return "the trail broke by itself"
	}

	// Whatever has happened, one abort and one round of disarms let writes go on.
	w.log.commit(w.log.state().Abort(w.log.state().Stamp))
	if phase = Phase(w.log.phase); w.fences&^m.liftable(&w) != 0 || phase != Following && !phase.Owns() {
		return "writes never go on"
	}
	return ""
}
