package faults

import (
	"context"
	"errors"
	"fmt"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

var errTrailLost = errors.New("the source trails no longer")

// awaitStatus waits until judge reports that Rung's status is the awaited one, or fails it.
func (m *mover) awaitStatus(ctx context.Context, what string, judge func(*admin.MoveStatus) (bool, error)) (verdict error) {
	service := admin.NewClient(m.observer.ActiveConnection())
	err := m.rung.Cluster.Await(ctx, what, func(ctx context.Context) error {
		if verdict = m.source.Cluster.Err(); verdict != nil {
			return nil //nolint:nilerr // The verdict ends the wait.
		}
		if m.plan.Auth {
			ctx = admin.WithPassword(ctx, cluster.RootUser, cluster.RootPassword)
		}
		status, err := service.Status(ctx)
		if err != nil {
			return err
		}
		reached := false
		if status.Move == nil {
			return errors.New("there is no move")
		}
		if status.Quorum {
			reached, verdict = judge(status.Move)
		}
		if !reached && verdict == nil {
			return fmt.Errorf("quorum %t, %+v", status.Quorum, *status.Move)
		}
		return nil
	})
	return errors.Join(err, verdict)
}

// checkPhase fails for a phase that Rung does not leave by itself, unless the stage expects it.
func (s stage) checkPhase(status *admin.MoveStatus) error {
	switch phase := status.Phase; {
	case phase == admin.MoveDetached && (s == following || s == trailing):
		return fmt.Errorf("%w: %q", errTrailLost, status.Problems)
	case phase == admin.MoveDiverged && s != diverged:
		return fmt.Errorf("the copy has diverged: %q", status.Problems)
	case phase == admin.MoveAbandoned:
		return fmt.Errorf("a cluster that was not abandoned has stood down: %q", status.Problems)
	}
	return nil
}

// awaitStage waits until the status is that of a stage, with no work left.
func (m *mover) awaitStage(ctx context.Context, s stage) error {
	var due int64
	return m.awaitStatus(ctx, "the move to be "+string(s), func(status *admin.MoveStatus) (bool, error) {
		if due == 0 {
			due = status.Revision
		}
		reached := string(status.Phase) == string(s)
		switch s {
		case following:
			reached = reached && status.Verified > 0 && len(status.Problems) == 0
		case trailing:
			reached = reached && status.Closed && status.Verified >= due && len(status.Problems) == 0
		case finalized:
			reached = reached && len(status.Problems) == 0
		case promoted, parted:
			reached = status.Phase == admin.MoveFinalized
		case unseeded, detached, awaiting, diverged:
		}
		return reached, s.checkPhase(status)
	})
}
