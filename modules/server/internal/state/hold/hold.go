// Package hold keeps compaction from taking history that a reader has yet to pass on.
//
// A hold stores nothing itself. Each holder keeps its revision in its own replicated
// state, so every member refuses the same compactions.
package hold

// Holder is a part of the state that may need the history after a revision.
type Holder interface {
	// Holds returns the last revision that may be compacted, if there is such a limit.
	Holds() (revision int64, held bool)
}

// Set is every holder. They are added before it is shared.
type Set struct{ holders []holder }

type holder struct {
	published, pending Holder
	refusal            error
}

// Add names a holder as readers see it and as the open batch has left it. The refusal
// is the gRPC status for a compaction that goes past it.
func (s *Set) Add(published, pending Holder, refusal error) {
	s.holders = append(s.holders, holder{published, pending, refusal})
}

// Limit lowers a revision to the highest that the published state lets be compacted.
// It may be called from any goroutine.
func (s *Set) Limit(revision int64) int64 {
	for _, h := range s.holders {
		if through, held := h.published.Holds(); held {
			revision = min(revision, through)
		}
	}
	return revision
}

// Admit decides on a compaction that is being applied to a store at the current
// revision. It leaves one of a future revision for the store to refuse.
func (s *Set) Admit(compaction, current int64) error {
	for _, h := range s.holders {
		if through, held := h.pending.Holds(); held && through < compaction && compaction <= current {
			return h.refusal
		}
	}
	return nil
}
