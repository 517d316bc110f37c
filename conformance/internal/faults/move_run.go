package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
	"github.com/rungkv/rung/modules/server/admin"
)

// mover takes two clusters through a [MovePlan].
type mover struct {
	world        World
	plan         Plan
	source, rung *Runner
	route        *sharedRoute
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
	for _, r := range []*Runner{m.rung, m.source} {
		if r != nil {
			err = errors.Join(err, r.close())
		}
	}
	return err
}

// inTurn runs tasks until one fails.
func inTurn(ctx context.Context, tasks ...func(context.Context) error) error {
	for _, task := range tasks {
		if err := task(ctx); err != nil {
			return err
		}
	}
	return nil
}

// start starts the source and its clients, and prepares Rung.
func (m *mover) start(ctx context.Context) error {
	ctx, cancel := m.plan.bounded(ctx)
	defer cancel()
	return inTurn(ctx, m.startSource, m.fillSource, m.noteAccounts, m.prepareRung, m.replaceStray,
		func(ctx context.Context) error { return m.startLoad(ctx, m.source) })
}

// writesPerMoveStep is how many writes the load completes between two steps.
const writesPerMoveStep = 6

// cheapHashes is for both sides. A closing adds users even where auth is off.
const cheapHashes = "--bcrypt-cost=4"

func (m *mover) startSource(ctx context.Context) (err error) {
	from, p := m.plan.Move.Source, m.plan
	p.Members = from.Members
	var etcd cluster.Binary
	if !from.Etcd {
		p.Start, p.Consensus = from.Release, from.Consensus
	} else if etcd, err = m.world.Etcd.Release(from.Release); err != nil {
		return err
	}
	m.source, err = newRunner(m.world, p, "source", func(c *cluster.Config) {
		if from.Etcd {
			c.Flags, c.Members = nil, slices.Repeat([]cluster.Settings{{Binary: etcd}}, from.Members)
		}
		c.Flags = append(c.Flags, cheapHashes)
	})
	if err != nil {
		return err
	}
	if !from.Etcd {
		return m.source.start(ctx)
	}
	for _, member := range m.source.Cluster.Members() {
		member.Prepare = nil
	}
	return m.source.Cluster.Start(ctx)
}

func (m *mover) fillSource(ctx context.Context) error {
	const valueKilobytes = 4
	random, value := rand.NewChaCha8([32]byte{}), make([]byte, valueKilobytes<<10)
	var puts []clientv3.Op
	for i := range m.plan.Move.Source.Kilobytes / valueKilobytes {
		_, _ = random.Read(value) // it cannot fail
		puts = append(puts, clientv3.OpPut(fmt.Sprint("seeded/", i), string(value)))
	}
	for batch := range slices.Chunk(puts, 50) {
		err := m.source.call(ctx, "the first keys", func(ctx context.Context, client *clientv3.Client) error {
			_, err := client.Txn(ctx).Then(batch...).Commit()
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *mover) prepareRung(context.Context) error {
	flags, err := m.source.Cluster.FollowFlags()
	if err != nil {
		return err
	}
	route, err := m.source.Cluster.NewRoute()
	if err != nil {
		return err
	}
	m.route = &sharedRoute{route: route}
	flags = append(flags, "--follow="+strings.Join(route.Endpoints(), ","), cheapHashes)
	if m.rung, err = newRunner(m.world, m.plan, "rung", func(c *cluster.Config) { c.Flags = append(c.Flags, flags...) }); err != nil {
		return err
	}
	config := m.rung.Cluster.ClientConfig()
	config.Username, config.Password = "", ""
	m.observer, err = clientv3.New(config)
	return err
}

// sharedRoute is whole while nothing keeps it cut.
type sharedRoute struct {
	route *cluster.Route
	mu    sync.Mutex
	cuts  int
}

func (r *sharedRoute) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cuts++
	r.route.Cut()
}

func (r *sharedRoute) mend() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cuts--; r.cuts == 0 {
		r.route.Mend()
	}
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
	perform := m.act
	if step.Outage != nil {
		perform = m.loseRung
	}
	if err := perform(ctx, step); err != nil {
		return err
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

// settle waits for all that the two sides owe in the present stage, once the faults have stopped.
func (m *mover) settle(ctx context.Context) error {
	if err := m.source.Cluster.AwaitReady(ctx); err != nil {
		return err
	}
	awaitStage := func(ctx context.Context) error { return m.awaitStage(ctx, m.at) }
	checks := []func(context.Context) error{awaitStage, m.stray.AwaitWrites}
	if m.at.rungDecides() {
		m.stray.ShutOut()
		checks = []func(context.Context) error{m.stray.awaitRefusals, awaitStage}
	}
	if err := inTurn(ctx, checks...); err != nil || m.at == diverged {
		return err
	}
	if err := m.rung.Cluster.StartFollowing(ctx); err != nil {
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

// calm reports whether a plan has only steps that fail no request.
func (p Plan) calm() bool {
	gentle := []MoveAction{Seed, CarryOn, CutOver, GoBack, FinalizeMove, CompactBoth}
	return !slices.ContainsFunc(p.Move.Steps, func(s MoveStep) bool { return s.faulty() || !slices.Contains(gentle, s.Action) })
}

func (m *mover) startLoad(ctx context.Context, on *Runner) (err error) {
	// Two clusters handle each request, so the load is light.
	m.loads++
	config := load.Config{
		Seed: m.plan.Seed + uint64(m.loads), Prefix: fmt.Sprintf("/%d/", m.loads),
		Writers: 3, Watchers: 1, Leases: 1, ValueSize: 160, Interval: m.plan.Heartbeat * 3 / 2,
	}
	m.clients, m.endpoints = &load.Switch{Dial: on.Cluster.Network().Dial}, on.Cluster.Endpoints()
	config.Client = m.clients.Configure(on.Cluster.ClientConfig())
	if !m.plan.calm() {
		// No outage may last longer, or the lease would rightly expire on the source.
		config.LeaseTTL = 600
	}
	if m.load, err = load.Start(ctx, config); err != nil {
		return err
	}
	return m.load.AwaitWrites(ctx, writesPerMoveStep)
}

// moveClients spreads the load over all members of the clusters.
func (m *mover) moveClients(ctx context.Context, to ...*Runner) error {
	var endpoints []string
	for _, r := range to {
		endpoints = append(endpoints, r.Cluster.Endpoints()...)
	}
	if m.load == nil || slices.Equal(endpoints, m.endpoints) {
		return nil
	}
	m.endpoints = endpoints
	return m.clients.To(ctx, m.load, endpoints...)
}

// stopLoad checks the load's history. That allows no loss, so it comes before a step that may lose writes.
func (m *mover) stopLoad(ctx context.Context) error {
	if m.load == nil {
		return nil
	}
	history, err := m.load.Stop(ctx)
	m.load.Close()
	m.load = nil
	if m.world.Saw(history); err != nil {
		return err
	}
	m.world.Logf("%s", history.Summary())
	// A snapshot hides the outcome of a write, and a token is refused by the other side.
	if m.plan.calm() && !m.plan.ShortLog && !m.plan.Auth && m.world.System != nil {
		err = check.NoFailures(history)
	}
	return errors.Join(check.History(history), err)
}

func (m *mover) startLedger(on *Runner, name string) (*Ledger, error) {
	l, err := StartLedger(on.Cluster.Members()[0], fmt.Sprintf("%s/%d/", name, len(m.ledgers)), 2*m.plan.Heartbeat)
	if err == nil {
		m.ledgers = append(m.ledgers, l)
	}
	return l, err
}

// retireStray stops the client on the source. Rung must keep what it has written so far.
func (m *mover) retireStray(context.Context) error {
	m.stray.Stop()
	m.owed = append(m.owed, m.stray)
	return m.stray.checkNotServed()
}

func (m *mover) replaceStray(context.Context) (err error) {
	m.stray, err = m.startLedger(m.source, "stray")
	return err
}

func (m *mover) noteAccounts(ctx context.Context) (err error) {
	decides := m.source
	if m.at.rungDecides() {
		decides = m.rung
	}
	m.accounts, err = Accounts(ctx, decides.Cluster)
	return err
}

// awaitEqual compares the two sides. No client may be writing.
func (m *mover) awaitEqual(ctx context.Context) error {
	return check.Copy(ctx, m.source.Cluster, m.rung.Cluster)
}

// finish checks that nothing was lost, and that a move which follows has left no trace.
func (m *mover) finish(ctx context.Context) error {
	ctx, cancel := m.plan.bounded(ctx)
	defer cancel()
	if err := inTurn(ctx, m.stopLoad, func(ctx context.Context) error { return m.stray.checkKept(ctx, m.source.Cluster) }); err != nil {
		return err
	}
	if m.at == following {
		m.owed = append(m.owed, m.stray)
		if err := inTurn(ctx, m.awaitEqual, m.awaitAccounts); err != nil {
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
	return check.Agreement(ctx, m.rung.Cluster)
}
