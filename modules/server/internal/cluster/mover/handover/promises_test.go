package handover

import (
	"strings"

	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// This file is what has to hold in every world of the model.

// violation is a promise that a world breaks.
type violation string

const (
	lostWrite   violation = "an acknowledged write is lost"
	lostLease   violation = "a lease is lost"
	wrongCopy   violation = "the copy is not the source's"
	brokenTrail violation = "the trail broke by itself"
	bothServe   violation = "both sides serve ordinary clients"
	closedAgain violation = "an abandoned source is closed or fenced for good"
	staysFenced violation = "writes never go on"
	staysClosed violation = "a source that decides stays closed"
	staysOpen   violation = "the source of a promoted cluster stays open"
	stoodDown   violation = "the cluster stood down by itself"

	passedToClosed violation = "a node passes calls to a closed etcd"
	staysBarred    violation = "a node keeps its clients from an etcd that decides"

	tooLarge violation = "the search is too large"
)

func (m *model) violation(w *world) violation {
	phase, lease := w.log.phase(), w.log.lease
	if phase.Mirrors() {
		lease = w.source.lease
	}
	switch {
	case lostAny(w):
		return lostWrite
	case w.leaseGranted && !lease && phase != move.Finalized:
		return lostLease
	case phase.Mirrors() && !strings.HasPrefix(string(w.source.history), string(w.log.history)):
		return wrongCopy
	case phase == move.Detached && !w.disturbed && !w.abandoned:
		return brokenTrail
	case phase == move.Abandoned && !w.abandoning && !w.abandoned:
		return stoodDown
	case w.abandoned && (w.source.shut || w.source.fences&finalFence != 0):
		return closedAgain
	case phase != move.Finalized && m.takesWrites(w) && !w.source.shut && !w.restored:
		// The source of a promotion, and one that has been restored, are closed once reached.
		return bothServe
	}
	return m.nodeViolation(w)
}

func lostAny(w *world) bool {
	deciding, promoted := w.log.history, w.log.phase() == move.Finalized
	if w.sourceDecides() && !promoted {
		deciding = w.source.history
	}
	for i, write := range []byte(w.bySource) {
		// A promotion loses what was written straight to the source.
		if write != '.' && !deciding.has(write, i+1) && (!promoted || write < 'x') {
			return true
		}
	}
	for i, write := range []byte(w.byRung) {
		// `rungctl move missing` prints the revisions after Trailed.
		missing := !w.log.phase().Mirrors() && i >= int(w.log.trailed) && w.log.history.has(write, i+1)
		if write != '.' && !deciding.has(write, i+1) && !missing {
			return true
		}
	}
	return false
}

// aftermath is the part of a world on which its clean-up depends.
func aftermath(w *world) world {
	return world{
		log: w.log, source: w.source, left: budget{authOff: w.left.authOff},
		abandoning: w.abandoning, abandoned: w.abandoned, restored: w.restored,
	}
}

// cleanUp lets an abandon end, and a new leader run each of its tasks once.
func (m *model) cleanUp(w *world) violation {
	if w.abandoning {
		w.source.user = 0
		m.endAbandon(w)
	}
	abortUnfinished(w)
	m.standDown(w)
	m.liftFences(w)
	disarm(w)
	if w.log.state().OwesOpening() {
		m.finish(w, opening)
	}
	if w.log.state().OwesClosing() {
		m.finish(w, closingForGood)
	}

	switch e, phase := w.source, w.log.phase(); {
	case w.abandoned && (e.shut || e.fences&finalFence != 0):
		return closedAgain
	case phase == move.Finalized && !w.abandoned && (!e.shut || e.fences&finalFence == 0):
		return staysOpen
	case w.sourceDecides() && e.shut:
		return staysClosed
	case phase != move.Finalized && (e.fences&^finalFence != 0 || !w.sourceDecides() && !phase.Owns()):
		return staysFenced
	}
	return ""
}
