package leasekeeper

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
)

// The leader proposes at most roundSize expiries and checkpoints, then pauses,
// so that many leases ending together do not crowd out clients' writes.
const (
	roundSize  = 250
	roundPause = 25 * time.Millisecond
)

// lateAfter is the delay at which the leader supposes that whatever held it up has
// held up renewals too.
const lateAfter = 250 * time.Millisecond

var errNotLeading = errors.New("lease: this member does not lead")

// Proposer replicates a command and returns the result of its local apply.
type Proposer interface {
	Propose(ctx context.Context, cmd *recordpb.Command) (proto.Message, error)
}

// Barrier waits until the local state holds every write acknowledged so far.
type Barrier interface {
	Wait(ctx context.Context) error
	// Confirm stops waiting for the local state after a while, and reports whether
	// that caught up. Either way a majority has confirmed the leader.
	Confirm(ctx context.Context, patience time.Duration) (index consensus.Index, applied bool, err error)
}

// Config is what a [Keeper] needs. Every field is required.
type Config struct {
	ID       consensus.ID
	Table    *lease.Table
	Proposer Proposer
	Barrier  Barrier
	Status   func() consensus.Status
	// Transport is a channel to the other members' keepers.
	Transport consensus.Transport

	// Election is the election timeout: a new leader's grace for every lease.
	Election time.Duration
	// RequestTimeout bounds a proposal, and the search for a leader.
	RequestTimeout time.Duration

	// Checkpoints reports whether the cluster version has lease checkpoints.
	Checkpoints func() bool
	// CheckpointInterval is how long a lease goes unrenewed before its time
	// left is recorded. Zero switches checkpoints off.
	CheckpointInterval time.Duration

	Logger *slog.Logger
}

// Keeper runs the leases' timers while this member leads, and reaches the
// leader's keeper while it does not.
type Keeper struct {
	cfg    Config
	wake   wake.Signal
	active atomic.Bool

	mu sync.Mutex
	// leadership ends at the next change of leader or term, or of active.
	leadership    context.Context
	endLeadership context.CancelFunc

	// timers is nil unless this member leads. The table's lock guards it, so that the
	// timers show a batch exactly when the rest of the state does.
	timers *timers

	// promptCalls and slowCalls bound the calls to the leader.
	promptCalls, slowCalls *semaphore.Weighted
	// trips has the questions that callers share. In any other, one lease can hold up the rest.
	trips map[question]*trips

	renewals prometheus.Counter
}

// New returns a keeper, which does nothing until it is run and made active.
func New(cfg Config) *Keeper {
	k := &Keeper{cfg: cfg, wake: wake.NewSignal(), promptCalls: semaphore.NewWeighted(maxCalls), slowCalls: semaphore.NewWeighted(maxCalls)}
	k.trips = map[question]*trips{askPromptRenewal: {}, askTimeLeft: {}}
	k.leadership, k.endLeadership = context.WithCancel(context.Background())
	k.renewals = prometheus.NewCounter(prometheus.CounterOpts{Name: "etcd_debugging_lease_renewed_total", Help: "Renewals seen while leading."})
	cfg.Table.Observe(observer{k})
	return k
}

// Collectors returns the keeper's metrics, for the caller to register.
func (k *Keeper) Collectors() []prometheus.Collector { return []prometheus.Collector{k.renewals} }

// OnLeader tells the keeper that the status has changed. It does not block.
func (k *Keeper) OnLeader(consensus.ID, consensus.Term) { k.interrupt() }

// SetActive says whether this cluster times its leases. While it does not, no lease
// expires, and questions wait. It does not block.
//
// The keeper sees no renewal meanwhile, so the cluster has to restart every lease as it
// becomes active.
func (k *Keeper) SetActive(active bool) {
	k.active.Store(active)
	k.interrupt()
}

// leads reports whether this member is the one to run the timers.
func (k *Keeper) leads(status consensus.Status) bool {
	return status.Leader == k.cfg.ID && k.active.Load()
}

// interrupt makes the work in progress look again at who runs the timers.
func (k *Keeper) interrupt() {
	k.mu.Lock()
	k.endLeadership()
	k.leadership, k.endLeadership = context.WithCancel(context.Background())
	k.mu.Unlock()
	k.wake.Raise()
}

// Run expires and checkpoints leases, and serves the other members, until ctx
// ends.
func (k *Keeper) Run(ctx context.Context) {
	stop := k.cfg.Transport.Serve(consensus.Handler{Call: k.serve})
	defer stop()

	for ctx.Err() == nil {
		next, proposed := k.round(ctx)
		woken := k.wake
		if proposed {
			next, woken = time.Now().Add(roundPause), nil
		}
		var due <-chan time.Time
		if !next.IsZero() {
			due = time.After(time.Until(next))
		}
		select {
		case <-due:
		case <-woken:
		case <-ctx.Done():
		}
	}
}

// round proposes what is due, or returns the time at which something will be.
func (k *Keeper) round(ctx context.Context) (next time.Time, proposed bool) {
	ctx, cancel := context.WithTimeout(ctx, k.cfg.RequestTimeout)
	defer cancel()
	ctx, release := k.untilLeaderChanges(ctx)
	defer release()

	status := k.cfg.Status()
	if !k.leads(status) {
		k.dropTimers(status.Term)
		return time.Time{}, false
	}
	var due decisions
	checkpoints := k.cfg.Checkpoints()
	asOf, err := k.awaitRenewals(ctx, status.Term)
	if err == nil {
		err = k.withTimers(status.Term, func(ts *timers) {
			ts.heardUntil, ts.lastRound = asOf, time.Now()
			due = ts.decide(asOf, roundSize, checkpoints)
		})
	}
	if err != nil {
		_, err = k.confirmLeadership(ctx)
		k.logFailure("start the lease timers", err)
		return time.Time{}, true
	}
	if len(due.expired) > 0 {
		k.logFailure("expire leases", k.proposeExpiry(ctx, status.Term, due.expired))
	}
	if len(due.checkpointed) > 0 {
		checkpoint := &recordpb.LeaseCheckpoint{Term: uint64(status.Term), Leases: due.checkpointed}
		err := k.propose(ctx, &recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Checkpoint{Checkpoint: checkpoint}})
		k.logFailure("checkpoint leases", err)
	}
	return due.next, len(due.expired)+len(due.checkpointed) > 0
}

// awaitRenewals returns a time by which the leases that were due can be taken as
// not renewed.
func (k *Keeper) awaitRenewals(ctx context.Context, term consensus.Term) (time.Time, error) {
	now := time.Now()
	due := now.Add(time.Hour)
	var heardUntil, lastRound time.Time
	err := k.withTimers(term, func(ts *timers) {
		if heardUntil, lastRound = ts.heardUntil, ts.lastRound; len(ts.queue) > 0 {
			due = ts.queue[0].due
		}
	})
	switch {
	case err != nil, due.After(now):
		return now, err
	case !due.After(heardUntil): // More came due than the last round took.
		return heardUntil, nil
	}
	if err := k.cfg.Barrier.Wait(ctx); err != nil {
		return now, err
	}
	now = time.Now()
	if late := min(now.Sub(due), now.Sub(lastRound)); late > lateAfter {
		err = wake.Sleep(ctx, min(late, k.cfg.Election))
	}
	return now, err
}

// logFailure is quiet, because every failure here is routine at a change of
// leader or version, and the work comes due again.
func (k *Keeper) logFailure(work string, err error) {
	if err != nil {
		k.cfg.Logger.Debug("could not "+work, "error", err)
	}
}

// untilLeaderChanges returns a context that also ends when the leadership changes.
func (k *Keeper) untilLeaderChanges(ctx context.Context) (context.Context, context.CancelFunc) {
	k.mu.Lock()
	leadership := k.leadership
	k.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(leadership, cancel)
	return ctx, func() { stop(); cancel() }
}

// confirmLeadership returns a term in which this member led after the call
// began, with every earlier term's entries applied and the timers running.
func (k *Keeper) confirmLeadership(ctx context.Context) (consensus.Term, error) {
	term, err := k.leadDuring(func(consensus.Term) error { return k.cfg.Barrier.Wait(ctx) })
	if err == nil {
		k.startTimers(term)
	}
	return term, err
}

// leadDuring returns the term in which this member led both before and after a
// barrier. A deposed leader's barrier succeeds too, by asking its successor.
func (k *Keeper) leadDuring(barrier func(consensus.Term) error) (consensus.Term, error) {
	before := k.cfg.Status()
	if !k.leads(before) {
		return 0, errNotLeading
	}
	if err := barrier(before.Term); err != nil {
		return 0, err
	}
	if after := k.cfg.Status(); !k.leads(after) || after.Term != before.Term {
		return 0, errNotLeading
	}
	return before.Term, nil
}

func (k *Keeper) proposeExpiry(ctx context.Context, term consensus.Term, leases []*recordpb.ExpiredLease) error {
	expiry := &recordpb.LeaseExpiry{Term: uint64(term), Leases: leases}
	return k.propose(ctx, &recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Expiry{Expiry: expiry}})
}

func (k *Keeper) propose(ctx context.Context, cmd *recordpb.LeaseCommand) error {
	_, err := k.cfg.Proposer.Propose(ctx, &recordpb.Command{Op: &recordpb.Command_Lease{Lease: cmd}})
	return err
}
