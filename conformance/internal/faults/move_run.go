package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// mover takes two clusters through a [MovePlan]. In place, source and rung are the same.
type mover struct {
	world        World
	plan         Plan
	source, rung *Runner
	route        *sharedRoute
	// etcd is the server of a source that is etcd.
	etcd cluster.Settings
	// observer asks Rung for its status. It does not log in, which Rung may not allow.
	observer *clientv3.Client

	at stage
	// disturbed says that a fault may have left a request on its way to the source, or kept
	// one from it. Only that excuses the loss of the trail.
	disturbed bool
	// accounts are what [Accounts] must give for the source while it is open.
	accounts []string
	users    int

	// load is nil in the stages in which Rung serves nothing.
	load      *load.Load
	loads     int
	clients   *load.Switch
	endpoints []string
	// stray is the client that is left on the source. It is replaced when the source is.
	stray *Ledger
	// owed are the ledgers whose writes Rung must have at the end, and onlyCopied is one that
	// the source has lost in a restore.
	owed       []*Ledger
	onlyCopied *Ledger
	ledgers    []*Ledger
}

func runMove(ctx context.Context, w World, p Plan) (err error) {
	if !p.Move.valid() {
		return errors.New("the steps of the move cannot follow one another")
	}
	m := &mover{world: w, plan: p, at: unseeded}
	defer func() { err = errors.Join(err, m.close()) }()
	if err := m.start(ctx); err != nil {
		return err
	}
	for i, step := range p.Move.Steps {
		// In place, a lost trail has ended the move early.
		if _, possible := step.after(m.at); m.at == parted || p.Move.InPlace && !possible {
			break
		}
		w.Logf("step %d: %s", i+1, step)
		if err := m.do(ctx, step); err != nil {
			return fmt.Errorf("step %d (%s): %w", i+1, step.Action, err)
		}
	}
	for m.at != following && m.at != finalized && m.at != parted {
		action := passages[m.at][0].action
		w.Logf("then: %s", action)
		if err := m.do(ctx, MoveStep{Action: action}); err != nil {
			return fmt.Errorf("step %d (%s): %w", len(p.Move.Steps)+1, action, err)
		}
	}
	return m.finish(ctx)
}

func (m *mover) close() (err error) {
	for _, l := range m.ledgers {
		l.Stop()
	}
	if m.load != nil {
		m.load.Close()
	}
	if m.observer != nil {
		_ = m.observer.Close() // it has only read
	}
	for _, r := range slices.Compact([]*Runner{m.rung, m.source}) {
		if r != nil {
			err = errors.Join(err, r.close())
		}
	}
	return err
}

// inOrder runs tasks until one fails.
func inOrder(ctx context.Context, tasks ...func(context.Context) error) error {
	for _, task := range tasks {
		if err := task(ctx); err != nil {
			return err
		}
	}
	return nil
}

// do performs one step, and returns once both sides are in the stage that follows from it.
func (m *mover) do(ctx context.Context, step MoveStep) error {
	ctx, cancel := m.plan.bounded(ctx)
	defer cancel()
	next, _ := step.after(m.at) // the plan is valid
	// A cut-over has every member of the source answer, which flushes what earlier faults have left.
	m.disturbed = step.faulty() || m.disturbed && step.Action != CutOver
	if err := m.prepare(ctx, step); err != nil {
		return err
	}
	if s := m.rung.store; s != nil && step.abandons() {
		s.wentBack, s.samples = true, nil
	}
	perform := m.act
	if step.Outage != nil {
		perform = m.loseRung
	}
	if err := perform(ctx, step); err != nil {
		return err
	}
	if m.at == finalized && next == following {
		next = parted // the outage came too late for the finalize
	}
	m.at = next
	err := m.settle(ctx)
	if errors.Is(err, errTrailLost) && m.disturbed {
		return m.regainTrail(ctx, err, next)
	}
	return err
}

// regainTrail seeds a trail again that a fault has cost, and goes on to the stage that was due.
func (m *mover) regainTrail(ctx context.Context, cause error, due stage) error {
	m.world.Logf("%v", cause)
	m.at, m.disturbed = detached, false
	if m.plan.Move.InPlace {
		// Nothing can restore that etcd.
		return m.do(ctx, MoveStep{Action: FinalizeMove})
	}
	m.stray.ShutOut()
	actions := []MoveAction{AwaitRestore, RestoreTrail}
	if due == following {
		actions = append(actions, GoBack)
	}
	for _, action := range actions {
		if err := m.do(ctx, MoveStep{Action: action}); err != nil {
			return fmt.Errorf("the trail cannot be seeded again: %s: %w", action, err)
		}
	}
	return nil
}

// beside runs an action beside the faults of a step.
func (m *mover) beside(ctx context.Context, step MoveStep, action func(context.Context) error) error {
	return m.source.during(ctx, step.OnSource, func(ctx context.Context) error {
		return m.rung.during(ctx, step.OnRung, func(ctx context.Context) error {
			var cutting sync.WaitGroup
			defer cutting.Wait()
			if cut := step.Cut; cut != nil {
				cutting.Go(func() {
					sleep(ctx, cut.After)
					m.route.cut()
					defer m.route.mend()
					sleep(ctx, cut.Lasts)
				})
			}
			return action(ctx)
		})
	})
}

// settle waits for all that the two sides owe in the present stage, once the faults have stopped.
func (m *mover) settle(ctx context.Context) error {
	if err := m.source.Cluster.AwaitReady(ctx); err != nil {
		return err
	}
	awaitStage := func(ctx context.Context) error { return m.awaitStage(ctx, m.at) }
	checks := []func(context.Context) error{awaitStage, m.stray.AwaitWrites}
	if m.plan.Move.InPlace {
		defer m.load.SetPlainEtcd(false)
		return inOrder(ctx, awaitStage, m.stray.AwaitWrites, func(ctx context.Context) error { return m.load.AwaitWrites(ctx, writesPerMoveStep) })
	}
	if m.at.rungDecides() {
		m.stray.ShutOut()
		checks = []func(context.Context) error{m.stray.awaitRefusals, awaitStage}
	}
	if err := inOrder(ctx, checks...); err != nil || m.at == diverged {
		return err
	}
	if err := m.rung.Cluster.StartFollowing(ctx); err != nil {
		return err
	}
	if err := m.rung.sampleKeys(ctx); err != nil {
		return err
	}
	if m.load == nil {
		return m.startLoad(ctx, m.rung)
	}
	if slices.Equal(m.endpoints, m.source.Cluster.Endpoints()) {
		if m.plan.Auth {
			// A client of both sides would log in to one, and show the token to the other.
			return m.moveClients(ctx, m.rung)
		}
		return m.moveClients(ctx, m.source, m.rung)
	}
	return m.load.AwaitWrites(ctx, writesPerMoveStep)
}

// awaitEqual compares the two sides. No client may be writing.
func (m *mover) awaitEqual(ctx context.Context) error {
	return check.Copy(ctx, m.source.Cluster, m.rung.Cluster)
}

// finish checks that nothing was lost, and that a move which follows has left no trace.
func (m *mover) finish(ctx context.Context) error {
	ctx, cancel := m.plan.bounded(ctx)
	defer cancel()
	if m.plan.Move.InPlace {
		return m.finishInPlace(ctx)
	}
	if err := inOrder(ctx, m.stopLoad, func(ctx context.Context) error { return m.stray.checkKept(ctx, m.source.Cluster) }); err != nil {
		return err
	}
	if m.at == following {
		m.owed = append(m.owed, m.stray)
		if err := inOrder(ctx, m.awaitEqual, m.awaitAccounts); err != nil {
			return err
		}
	}
	for _, l := range m.owed {
		if err := l.checkKept(ctx, m.rung.Cluster); err != nil {
			return err
		}
	}
	if m.at == finalized {
		if err := m.checkFenced(ctx); err != nil {
			return err
		}
	}
	if err := check.Agreement(ctx, m.rung.Cluster); err != nil {
		return err
	}
	return m.rung.checkBackup(ctx)
}

// checkFenced checks that not even the root role can change the source of a move that is over.
func (m *mover) checkFenced(ctx context.Context) (verdict error) {
	err := m.source.call(ctx, "the fence to refuse a delete", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Delete(ctx, "stray/", clientv3.WithPrefix())
		if err == nil {
			verdict = errors.New("a delete got through the fence")
		} else if !errors.Is(err, rpctypes.ErrCorrupt) {
			return err
		}
		return nil
	})
	return errors.Join(err, verdict)
}
