package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/admin/abandon"
)

var errNotStoodDown = errors.New("it did not stand down: Rung took a write after the move was abandoned, or a read")

// loseRung takes a step through its [Outage].
func (m *mover) loseRung(ctx context.Context, step MoveStep) (err error) {
	o := step.Outage
	var writer *Ledger
	if o.Abandoned {
		if writer, err = m.replaceLoadByLedger(ctx); err != nil {
			return err
		}
	}
	members := m.rung.Cluster.Members()
	if o.At != "" {
		if err := m.runUntil(ctx, step, o.At); err != nil {
			return err
		}
	}
	// A finalize that has not been interrupted is one that Rung no longer stands down from.
	if step.Action == FinalizeMove && o.At != "" && !slices.ContainsFunc(members, (*cluster.Member).Tripped) {
		m.at = finalized
	}
	if !o.PowerCut {
		m.rung.Cluster.Kill()
	} else if _, err := m.rung.Disks.CutPower(ctx, nil, members...); err != nil {
		return err
	}
	for _, member := range members {
		if err := member.Disarm(); err != nil {
			return err
		}
	}
	sleep(ctx, o.Lasts)

	if o.Abandoned {
		return m.fallBack(ctx, step, writer)
	}
	if err := m.launch(ctx); err != nil {
		return err
	}
	return m.act(ctx, step)
}

// runUntil takes a step until a member has died at a failpoint, or the step has passed it by.
func (m *mover) runUntil(ctx context.Context, step MoveStep, at cluster.Step) (err error) {
	members := m.rung.Cluster.Members()
	for _, member := range members {
		if err := member.Arm(at); err != nil {
			return err
		}
	}
	if err := m.launch(ctx); err != nil {
		return err
	}
	stepping, cancel := context.WithCancel(ctx)
	defer cancel()
	var running sync.WaitGroup
	running.Go(func() {
		defer cancel()
		err = m.perform(stepping, step)
	})
	tripped := func() bool { return slices.ContainsFunc(members, (*cluster.Member).Tripped) }
	for stepping.Err() == nil && !tripped() {
		sleep(stepping, m.plan.Heartbeat/2)
	}
	cancel()
	if running.Wait(); tripped() {
		return nil
	}
	m.world.Logf("no member has reached %s", at)
	return err
}

// replaceLoadByLedger starts a writer whose last writes may be lost. It is nil if Rung serves nothing.
func (m *mover) replaceLoadByLedger(ctx context.Context) (*Ledger, error) {
	if err := m.stopLoad(ctx); err != nil || m.at == unseeded || m.at == diverged {
		return nil, err
	}
	writer, err := m.startLedger(m.rung, "order")
	if err != nil {
		return nil, err
	}
	return writer, writer.AwaitWrites(ctx)
}

// openSource does what `rungctl move abandon` does, until that succeeds. It overrules a finalize.
func (m *mover) openSource(ctx context.Context) error {
	if err := m.stray.letIn(); err != nil {
		return err
	}
	conn, err := dialPlain(m.source.Cluster.Members()[0])
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // nothing is in flight
	login := m.source.Cluster.ClientConfig()
	return m.source.Cluster.Await(ctx, "the source to be opened", func(context.Context) error {
		report, err := abandon.Source(ctx, conn, abandon.Request{User: login.Username, Password: login.Password, Force: true})
		if err == nil && (!report.Done || len(report.Failures) > 0) {
			err = fmt.Errorf("%+v", *report)
		}
		return err
	})
}

// abandonAlive abandons a Rung that runs, and so must stop serving before the source opens.
func (m *mover) abandonAlive(ctx context.Context, step MoveStep) error {
	writer, err := m.replaceLoadByLedger(ctx)
	if err != nil {
		return err
	}
	err = m.beside(ctx, step, func(ctx context.Context) error {
		defer writer.ShutOut()
		return m.openSource(ctx)
	})
	if err != nil {
		return err
	}
	return m.followAgain(ctx, writer)
}

// fallBack abandons the move while Rung is down, and then lets Rung return.
func (m *mover) fallBack(ctx context.Context, step MoveStep, writer *Ledger) error {
	if err := m.beside(ctx, step, m.openSource); err != nil {
		return err
	}
	if err := inOrder(ctx, m.source.Cluster.AwaitReady, m.stray.AwaitWrites); err != nil {
		return err
	}
	if err := m.awaitAccounts(ctx); err != nil {
		return err
	}
	_, refused := m.stray.counts()
	if writer != nil {
		writer.ShutOut()
	}
	if err := m.launch(ctx); err != nil {
		return err
	}

	var err error
	switch m.at {
	case promoted, finalized:
		// Rung goes on, and must leave the source alone when it reaches it.
		writer.excuse()
		if m.at == promoted {
			m.route.mend()
		} else {
			m.owed = slices.DeleteFunc(m.owed, func(l *Ledger) bool { return l == m.stray })
		}
		m.owed = append(m.owed, writer)
		err = writer.AwaitWrites(ctx)
		writer.Stop()
		sleep(ctx, 20*m.plan.Heartbeat)
	case diverged:
		err = m.awaitStage(ctx, diverged)
	case unseeded:
		err = m.awaitStage(ctx, following)
	default:
		err = m.followAgain(ctx, writer)
	}
	if err == nil {
		err = m.stray.AwaitWrites(ctx)
	}
	// A source that has just had a fault may still fail a request by itself.
	if _, now := m.stray.counts(); err == nil && now > refused && len(step.OnSource) == 0 {
		err = fmt.Errorf("the returning Rung has disturbed the source: %d requests failed", now-refused)
	}
	return err
}

// followAgain takes a Rung whose source has been opened back to the phase following. writer
// has been shut out since then.
func (m *mover) followAgain(ctx context.Context, writer *Ledger) error {
	var stoodDown bool
	// What was served before a status cannot be from a later phase.
	var served error
	err := m.awaitStatus(ctx, "Rung to stand down or follow", func(s *admin.MoveStatus) (bool, error) {
		switch stoodDown = s.Phase == admin.MoveAbandoned; s.Phase {
		case admin.MoveTrailing, admin.MoveReturning, admin.MoveDetached, admin.MoveAwaitingRestore:
			if served != nil {
				return false, fmt.Errorf("%w: %w", errNotStoodDown, served)
			}
		default:
		}
		served = writer.checkNotServed()
		return stoodDown || s.Phase == admin.MoveFollowing, nil
	})
	if err != nil {
		return err
	}
	if !stoodDown {
		// A Rung that did not decide has nothing to give up.
		writer.excuse()
		if err := writer.AwaitWrites(ctx); err != nil {
			return err
		}
		return writer.checkKept(ctx, m.source.Cluster)
	}

	if err := writer.awaitRefusals(ctx); err != nil {
		return fmt.Errorf("%w: %w", errNotStoodDown, err)
	}
	err = m.rung.Cluster.Await(ctx, "each write to be on the source or given as missing", func(ctx context.Context) error {
		source, sourceErr := m.source.Cluster.Client(ctx)
		rung, rungErr := m.rung.Cluster.Client(ctx)
		if err := errors.Join(sourceErr, rungErr); err != nil {
			return err
		}
		return writer.CheckAccountedFor(ctx, source, rung)
	})
	if err != nil {
		return err
	}
	return m.perform(ctx, MoveStep{Action: Reseed})
}
