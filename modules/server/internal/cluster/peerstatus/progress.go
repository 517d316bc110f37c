package peerstatus

import (
	"context"

	"github.com/rungkv/rung/modules/core/consensus"
)

// Others returns every member but this one.
func (e *Exchange) Others() (ids []consensus.ID) {
	for _, m := range e.cfg.Members.Current().Members {
		if m.ID != e.cfg.Self.ID {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// Applied returns a member's applied index, or an error within a second.
func (e *Exchange) Applied(ctx context.Context, id consensus.ID) (consensus.Index, error) {
	report, err := e.Ask(ctx, id)
	return report.Applied, err
}

// FurthestVoter returns the other voter that has applied the most, among those
// that answer.
func (e *Exchange) FurthestVoter(ctx context.Context) (consensus.ID, error) {
	var furthest consensus.ID
	reports, voters := e.Gather(ctx), e.cfg.Position().Configuration.Voters
	for _, id := range voters {
		if report, answered := reports[id]; answered && id != e.cfg.Self.ID && report.Applied >= reports[furthest].Applied {
			furthest = id
		}
	}
	if furthest == 0 {
		return 0, ErrNoSuccessor
	}
	return furthest, nil
}
