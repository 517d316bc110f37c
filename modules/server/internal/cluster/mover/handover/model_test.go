package handover

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// This file is a model of a move: two members, the source, its operator, and up to two
// leaders. It runs the real transitions, and leader_test.go the real procedures.
//
// A leader may stop after any request, which is a crash or a lost reply. It may also
// wait for any time before a request while others abort its attempt and begin their
// own, which makes that request a late message from a replaced leader.

const (
	members   = 2
	clusterID = 7
	grant     = 'L'
)

// model is the rules by which a world changes. One search uses it.
type model struct {
	flaw       flaw
	procedures [tasks]Procedure
	forwarders []consensus.ID

	// These two spare each step an allocation.
	fake     fake
	unpacked Attempt
}

func newModel(f flaw) *model {
	m := &model{flaw: f, procedures: procedures(), forwarders: []consensus.ID{0, 1}}
	if f == skippedPromise {
		m.forwarders = m.forwarders[:1]
	}
	return m
}

// event changes a world, and reports false if it is not possible there.
type event struct {
	name string
	run  func(*world) bool
	// detail, if not nil, completes the name from the world before the event.
	detail func(*world) string
}

func (m *model) events() []event {
	events := []event{
		{name: "a client with a root certificate deletes on the source", run: m.writeDirectly},
		{name: "a crashed member's request arrives", run: func(w *world) bool {
			write := w.orphan
			if w.orphan = 0; write != 0 {
				w.source.write(write)
			}
			return write != 0
		}},
		{name: "a revision is mirrored", run: func(w *world) bool {
			if len(w.source.history) <= len(w.log.history) || w.log.state().Mirror(w.log.at.real()) != nil {
				return false
			}
			w.log.history += history(w.source.history[len(w.log.history)])
			return true
		}},
		{name: "the leases are polled", run: func(w *world) bool {
			if w.log.phase() != move.Following || !spend(&w.left.polls) {
				return false
			}
			w.poll.sent, w.poll.lease, w.poll.at = true, w.source.lease, w.log.at
			return true
		}},
		{name: "the polled leases arrive", run: m.applyPoll},
		{name: "a poll revokes the mark of an abandon", run: func(w *world) bool {
			revokes := w.source.marked && w.log.phase() == move.Following
			w.source.marked = false
			return revokes
		}},
		{name: "the unfinished step is aborted", run: abortUnfinished},
		{name: "a disarm is sent", run: func(w *world) bool {
			if w.lift != 0 || w.source.fences == 0 {
				return false
			}
			m.liftFences(w)
			return w.lift != 0
		}},
		{name: "the disarm arrives", run: disarm},
		{name: "the late request arrives", run: m.receiveLate},
		{name: "a revision is sent to the source", run: func(w *world) bool {
			next := len(w.source.history)
			if !w.log.phase().Replays() || !m.trusts(w) || w.replay != 0 || next != int(w.log.trailed) || len(w.log.history) <= next {
				return false
			}
			w.replay = w.log.history[next]
			return true
		}},
		{name: "the replayed revision arrives", run: func(w *world) bool {
			write := w.replay
			// The transaction's comparison makes a repeat do nothing.
			if w.replay = 0; write != 0 && w.takesKey(w.log.key) && strings.IndexByte(string(w.source.history), write) < 0 {
				w.source.write(write)
			}
			return write != 0
		}},
		{name: "the source's next revision is compared", run: m.confirm},
		{name: "the detached source is fenced", run: func(w *world) bool {
			if w.log.phase() != move.Detached || !m.trusts(w) || !w.takesKey(w.log.key) {
				return false
			}
			w.source.fences |= finalFence
			return true
		}},
		{name: "the cluster is promoted", run: m.promote},

		{name: "an abandon deletes Rung's user", run: m.beginAbandon},
		{name: "the last member looks at the source", run: func(w *world) bool {
			looks := w.unaware
			w.unaware = false
			return looks
		}},
		{name: "the abandon opens the source", run: m.endAbandon},
		{name: "the cluster stands down", run: m.standDown},

		{name: "a restore is awaited", run: func(w *world) bool {
			return w.left.restores > 0 && w.log.commit(w.log.state().AwaitRestore(w.log.at.real(), w.log.revision()))
		}},
		{name: "the source is restored", run: func(w *world) bool {
			if w.log.phase() != move.AwaitingRestore || w.restored || !spend(&w.left.restores) {
				return false
			}
			// Its members' restart ends every request that was on its way.
			w.source, w.restored, w.replay, w.orphan = etcd{history: w.log.history, lease: w.log.lease}, true, 0, 0
			return true
		}},
	}
	for i := range members {
		events = append(events, m.memberEvents(i)...)
	}
	for i := range len(world{}.leaders) {
		events = append(events, m.leaderEvents(i)...)
	}
	return append(events, m.nodeEvents()...)
}

// writeDirectly stands for an ordinary client too, which can do no more.
func (m *model) writeDirectly(w *world) bool {
	if w.source.fences != 0 && m.flaw != noSpaceFence || !spend(&w.left.direct) {
		return false
	}
	write := 'x' + w.left.direct
	if w.source.history += history(write); w.sourceDecides() {
		w.bySource = w.bySource.with(write, len(w.source.history))
	} else {
		w.disturbed = true
	}
	return true
}

func (m *model) applyPoll(w *world) bool {
	poll := w.poll
	if !poll.sent {
		return false
	}
	if w.poll = (world{}).poll; m.flaw == unstampedLeases {
		poll.at = w.log.at
	}
	if w.log.state().Reconcile(poll.at.real()) == nil {
		w.log.lease = poll.lease
	}
	return true
}

func abortUnfinished(w *world) bool {
	phase := w.log.phase()
	return (phase == move.CuttingOver || phase == move.Returning) && w.log.commit(w.log.state().Abort(w.log.at.real()))
}

func disarm(w *world) bool {
	lifted := w.lift
	w.source.fences, w.lift = w.source.fences&^lifted, 0
	return lifted != 0
}

// receiveLate assumes that a request which shuts the source does not arrive in the midst
// of an opening, where Rung's user still lets it in.
func (m *model) receiveLate(w *world) bool {
	r := w.late
	midst := slices.ContainsFunc(w.leaders[:], func(l leader) bool { return l.task == opening && l.made > 0 })
	if r == (request{}) || r.change == shut && midst && m.flaw != lateDuringOpening {
		return false
	}
	w.late = request{}
	w.receive(r)
	return true
}

func (m *model) confirm(w *world) bool {
	next := int(w.log.trailed)
	if len(w.source.history) <= next || !w.log.phase().Replays() {
		return false
	}
	s := w.log.state()
	if next < len(w.log.history) && (w.source.history[next] == w.log.history[next] || m.flaw == trustedRevision) {
		return w.log.commit(s.Trail(s.Stamp, s.Trailed+1))
	}
	return w.log.commit(s.Detach(s.Stamp, ""))
}

// promote leaves out an operator who has gone back to the source first.
func (m *model) promote(w *world) bool {
	if w.abandoning || w.abandoned || w.source.marked || !spend(&w.left.promotions) {
		return false
	}
	before := w.log.at
	if !w.log.commit(w.log.state().Promote(before.real(), w.log.revision(), newKey(w).real())) {
		return false
	}
	if m.flaw == promotionKeepsStamp {
		w.log.at = before
	}
	w.log.history += "###"
	return true
}

// trusts reports whether some member serves, and sends requests to the trailing source.
func (m *model) trusts(w *world) bool { return w.unaware || !w.looksAbandoned() || m.flaw == noLook }

// beginAbandon is repeated for a user that a closing has added again. After a promotion,
// it assumes that the cluster is not at work on the source meanwhile, and that no
// cut-over had left the source closed.
func (m *model) beginAbandon(w *world) bool {
	if w.abandoning && w.source.user == 0 || !w.abandoning && !spend(&w.left.abandons) {
		return false
	}
	if w.log.phase() == move.Finalized && (w.leaders != [2]leader{} || w.source.shut && !w.source.final && m.flaw != abandonAfterLeftClosed) {
		return false
	}
	w.unaware = w.unaware || w.log.closed && !w.looksAbandoned()
	w.abandoning, w.source.user = true, 0
	return true
}

// endAbandon assumes that closing.Notice is long enough for every member to look.
func (m *model) endAbandon(w *world) bool {
	e := &w.source
	if !w.abandoning || e.user != 0 || w.unaware && m.flaw != noNotice {
		return false
	}
	marks := !e.shut || e.final && m.flaw != noMarkOnceSealed
	*e = etcd{history: e.history, lease: e.lease, marked: e.marked || marks}
	w.abandoning, w.abandoned = false, true
	return true
}

func (m *model) standDown(w *world) bool {
	if !w.log.phase().TakenOver() || !w.looksAbandoned() {
		return false
	}
	common := int64(w.log.trailed)
	if m.flaw == nothingMissing {
		common = w.log.revision()
	}
	return w.log.commit(w.log.state().Abandon(w.log.at.real(), common))
}

func (m *model) memberEvents(i int) []event {
	named := func(what string, run func(*world, *member) bool) event {
		return event{name: fmt.Sprintf("member %d %s", i, what), run: func(w *world) bool { return run(w, &w.members[i]) }}
	}
	return []event{
		named("catches up", func(w *world, self *member) bool {
			if self.stage == idle || self.applied == w.log.seen() {
				return false
			}
			self.applied = w.log.seen()
			return true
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
			if self.stage = sent; !(move.State{Phase: move.Following, Stamp: self.sentIn.real()}).Continues(self.applied.state()) {
				*self = member{}
			}
			return true
		}),
		named("is answered by the source", func(w *world, self *member) bool {
			if self.stage != sent {
				return false
			}
			if !w.source.write(self.write) {
				*self = member{}
				return true
			}
			self.stage, self.revision = answered, uint8(len(w.source.history))
			return true
		}),
		named("answers its client", func(w *world, self *member) bool {
			switch {
			case self.stage != answered || len(self.applied.history) < int(self.revision):
				return false
			case !self.applied.state().Copied(self.sentIn.real(), int64(self.revision)) && m.flaw != ackedWithoutCopy:
			case self.write == grant:
				w.leaseGranted = true
			default:
				w.bySource = w.bySource.with(self.write, int(self.revision))
			}
			*self = member{}
			return true
		}),
		named("promises", func(w *world, self *member) bool {
			known := &self.applied
			if self.stage == idle {
				known = &w.log
			}
			return known.phase() == move.CuttingOver && (self.stage != sent || m.flaw == earlyPromise) &&
				w.log.commit(w.log.state().Promise(known.at.real(), consensus.ID(i)))
		}),
		named("crashes", func(w *world, self *member) bool {
			if i != members-1 || !spend(&w.left.crashes) {
				return false
			}
			if self.stage == sent {
				w.orphan, w.disturbed = self.write, true
			}
			*self = member{restarted: true}
			return true
		}),
	}
}

func (m *model) takesWrites(w *world) bool {
	phase := w.log.phase()
	return phase == move.Finalized || m.trusts(w) && (phase.Owns() || phase == move.Returning && m.flaw == writesDuringReturn)
}

// admit takes a client's request through the log, or past the read barrier.
func (m *model) admit(w *world, self *member, write byte) bool {
	if self.stage != idle {
		return false
	}
	applied := w.log.seen()
	if m.flaw == forwardsAtStart && self.restarted {
		applied = newWorld(budget{}).log
	}
	switch {
	case applied.phase() == move.Following:
		*self = member{applied: applied, stage: admitted, write: write, sentIn: applied.at}
	case !m.takesWrites(w):
		return false
	case write == grant:
		w.log.lease, w.leaseGranted = true, true
	default:
		w.log.history += history(write)
		w.byRung = w.byRung.with(write, len(w.log.history))
	}
	return true
}
