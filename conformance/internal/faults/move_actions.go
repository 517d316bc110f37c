package faults

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// requests are the calls with which an operator takes a step. A cut-over overrules the blocker
// that the stray client is.
var requests = map[MoveAction]admin.MoveRequest{
	CutOver:           {Step: admin.MoveCutover, Force: true},
	CutOverUnpromised: {Step: admin.MoveCutover, Force: true},
	GoBack:            {Step: admin.MoveBack},
	FinalizeMove:      {Step: admin.MoveFinalize},
	Promote:           {Step: admin.MovePromote},
	AwaitRestore:      {Step: admin.MoveReseed},
	Reseed:            {Step: admin.MoveReseed},
}

// prepare does the part of a step that comes before its faults.
func (m *mover) prepare(ctx context.Context, step MoveStep) error {
	// Shrinking may have dropped the step that upgraded Rung.
	if needsNewest(step.Action) && !m.plan.Move.InPlace {
		if err := m.upgrade(ctx, m.rung); err != nil {
			return err
		}
	}
	switch step.Action {
	case CutOver, CutOverUnpromised:
		return m.moveClients(ctx, m.rung)
	case GoBack:
		return m.stray.letIn()
	case FinalizeMove:
		m.owed = append(m.owed, m.stray)
	case Promote:
		return m.loseSource(ctx)
	case Diverge:
		return m.restoreOlderSource(ctx)
	case RestoreTrail:
		return m.restoreFromRung(ctx)
	default:
	}
	return nil
}

// act takes a step beside its faults.
func (m *mover) act(ctx context.Context, step MoveStep) error {
	switch step.Action {
	case Seed:
		if err := m.launch(ctx); err != nil {
			return err
		}
	case Abandon:
		return m.abandonAlive(ctx, step)
	case CutOverUnpromised:
		return m.cutOverUnpromised(ctx)
	default:
	}
	if err := m.beside(ctx, step, func(ctx context.Context) error { return m.perform(ctx, step) }); err != nil {
		return err
	}
	switch step.Action {
	case ChangeUsers, ChangeSourceUsers:
		return inOrder(ctx, m.source.Cluster.AwaitReady, m.awaitNewUser, m.noteAccounts)
	case RestoreTrail:
		return m.replaceStray(ctx)
	default:
		return nil
	}
}

func (m *mover) perform(ctx context.Context, step MoveStep) error {
	switch step.Action {
	case Seed:
		return m.awaitStage(ctx, following)
	case CutOver, GoBack, FinalizeMove, Promote, AwaitRestore:
		return m.insist(ctx, step)
	case Reseed:
		if err := m.insist(ctx, step); err != nil {
			return err
		}
		return m.awaitStage(ctx, following)
	case MendRoute:
		m.route.mend()
		return m.awaitStage(ctx, finalized)
	case BreakTrail:
		return m.source.call(ctx, "a write to the closed source", m.breakTrail)
	case RestoreTrail:
		// Rung shuts out the source's clients only once it has compared the keys.
		return m.awaitStatus(ctx, "the restored source to be closed", func(s *admin.MoveStatus) (bool, error) {
			// After an outage of all its members, Rung cannot tell the restore from an abandon.
			// With auth, the status does not say which problem it has.
			if len(step.OnRung) > 0 && slices.ContainsFunc(s.Problems, func(p string) bool { return m.plan.Auth || strings.Contains(p, "cutover --force") }) {
				_, _ = m.ask(ctx, CutOver, callPatience) // the next status says what came of it
			}
			return s.Phase != admin.MoveAwaitingRestore && s.Closed, awaiting.checkPhase(s)
		})
	case Outrun:
		return m.outrun(ctx)
	case CompactBoth:
		return m.compact(ctx)
	case ChangeUsers:
		return m.changeUsers(ctx, m.rung)
	case ChangeSourceUsers:
		return m.changeUsers(ctx, m.source)
	case UpgradeRung:
		return m.upgrade(ctx, m.rung)
	case UpgradeSource:
		return m.upgrade(ctx, m.source)
	default:
		return nil
	}
}

// launch starts the members of Rung that are down, and waits for nothing.
func (m *mover) launch(ctx context.Context) error {
	if m.plan.Move.InPlace {
		return m.swapIn(ctx)
	}
	for _, member := range m.rung.Cluster.Members() {
		if !member.Running() {
			if err := member.Start(); err != nil {
				return err
			}
		}
	}
	return nil
}

// ask makes one call for a step. A call that hangs is given up after patience.
func (m *mover) ask(ctx context.Context, action MoveAction, patience time.Duration) (*admin.MoveReport, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client, err := m.rung.Cluster.Client(ctx)
	if err != nil {
		return nil, err
	}
	return admin.NewClient(client.ActiveConnection()).Move(ctx, requests[action])
}

const callPatience = 30 * time.Second

// rulesOut matches a blocker that no repeat gets past.
var rulesOut = regexp.MustCompile(`trails no longer|while the phase is (diverged|abandoned)`)

// insist repeats a step until it is taken, as an operator does after a fault. It leaves a
// phase that rules the step out for its caller to find.
func (m *mover) insist(ctx context.Context, step MoveStep) error {
	if step.Cancelled > 0 {
		_, _ = m.ask(ctx, step.Action, step.Cancelled) // the next call finds out what came of it
	}
	return m.rung.Cluster.Await(ctx, "the step "+string(requests[step.Action].Step), func(context.Context) error {
		report, err := m.ask(ctx, step.Action, callPatience)
		if err != nil {
			return err
		}
		if report.Done {
			if step.Action == CutOver && !m.plan.Move.InPlace {
				m.stray.ShutOut()
			}
			return nil
		}
		blockers := strings.Join(report.Blockers, "; ")
		m.world.Logf("blocked: %s", blockers)
		if rulesOut.MatchString(blockers) {
			return nil
		}
		sleep(ctx, 2*m.plan.Heartbeat)
		return errors.New(blockers)
	})
}

func (m *mover) cutOverUnpromised(ctx context.Context) error {
	leader, err := m.rung.choose(ctx, Leader)
	if err != nil {
		return err
	}
	silent := slices.DeleteFunc(m.rung.Cluster.Members(), func(member *cluster.Member) bool { return member == leader })[0]
	if err := silent.Arm(cluster.MoveDraining); err != nil {
		return err
	}
	err = m.rung.Cluster.Await(ctx, "a cut-over to ask for promises", func(context.Context) error {
		report, err := m.ask(ctx, CutOverUnpromised, callPatience)
		if err == nil && !report.Done && !silent.Tripped() {
			err = fmt.Errorf("%q", report.Blockers)
		}
		if silent.Tripped() {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	err = m.awaitStatus(ctx, "the cut-over to end", func(s *admin.MoveStatus) (bool, error) {
		if s.Phase != admin.MoveFollowing && s.Phase != admin.MoveCuttingOver {
			return false, fmt.Errorf("a cut-over went on without a promise: the phase is %s", s.Phase)
		}
		return s.Phase == admin.MoveFollowing, nil
	})
	if err != nil {
		return err
	}
	silent.Kill() // it may still be dying
	return silent.Start()
}

// breakTrail does nothing to a trail that a fault has broken already, since that source is fenced.
func (m *mover) breakTrail(ctx context.Context, client *clientv3.Client) error {
	_, err := client.Put(ctx, "intruder", "")
	if errors.Is(err, rpctypes.ErrCorrupt) {
		return m.awaitStatus(ctx, "the status", func(s *admin.MoveStatus) (bool, error) {
			if s.Phase != admin.MoveDetached {
				return false, err
			}
			return true, nil
		})
	}
	return err
}

// compact spares the latest revisions, since Rung refuses to compact what the source lacks.
func (m *mover) compact(ctx context.Context) error {
	return m.rung.call(ctx, "a compaction", func(ctx context.Context, client *clientv3.Client) error {
		now, err := client.Get(ctx, "revision")
		if err != nil {
			return err
		}
		_, err = client.Compact(ctx, now.Header.GetRevision()-writesPerMoveStep)
		return unless(err, rpctypes.ErrCompacted)
	})
}

func (m *mover) outrun(ctx context.Context) error {
	m.route.cut()
	err := inOrder(ctx, m.stray.AwaitWrites, m.stray.AwaitWrites,
		func(ctx context.Context) error { return m.source.call(ctx, "a compaction", compact) })
	if m.route.mend(); err != nil {
		return err
	}
	return m.rung.call(ctx, "a read of the new copy", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Get(ctx, "health")
		return err
	})
}

func (m *mover) upgrade(ctx context.Context, r *Runner) error {
	newest := m.plan.Move.Newest
	if err := r.roll(ctx, Step{Release: newest}, r.Cluster.Members()[0]); err != nil {
		return err
	}
	return r.awaitStatus(ctx, "the upgrade to end", func(s *admin.Status) bool { return cluster.ReleaseOf(s.ClusterVersion.String()) == newest })
}
