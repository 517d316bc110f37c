package lease

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// The leader proposes at most roundSize expiries and checkpoints, then pauses,
// so that many leases ending together do not crowd out clients' writes.
const (
	roundSize  = 250
	roundPause = 25 * time.Millisecond
)

var errNotLeading = errors.New("lease: this member does not lead")

// Proposer replicates a command and returns the result of its local apply.
type Proposer interface {
	Propose(ctx context.Context, cmd *recordpb.Command) (proto.Message, error)
}

// Barrier waits until the local state holds every write acknowledged so far.
type Barrier interface {
	Wait(ctx context.Context) error
}

// KeeperConfig is what a [Keeper] needs. Every field is required.
type KeeperConfig struct {
	ID       consensus.ID
	Table    *Table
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
	cfg   KeeperConfig
	table *Table
	wake  wake.Signal

	mu sync.Mutex
	// reign ends at the next change of leader or term.
	reign    context.Context
	endReign context.CancelFunc
}

// NewKeeper returns a keeper, which does nothing until it is run.
func NewKeeper(cfg KeeperConfig) *Keeper {
	k := &Keeper{cfg: cfg, table: cfg.Table, wake: wake.NewSignal()}
	k.reign, k.endReign = context.WithCancel(context.Background())
	return k
}

// OnLeader tells the keeper that the status has changed. It does not block.
func (k *Keeper) OnLeader(consensus.ID, consensus.Term) {
	k.mu.Lock()
	k.endReign()
	k.reign, k.endReign = context.WithCancel(context.Background())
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
	ctx, release := k.duringReign(ctx)
	defer release()

	status := k.cfg.Status()
	if status.Leader != k.cfg.ID {
		k.dropTimers(status.Term)
		return time.Time{}, false
	}
	var due decisions
	checkpoints := k.cfg.Checkpoints()
	err := k.withTimers(status.Term, func(ts *timers) { due = ts.decide(time.Now(), roundSize, checkpoints) })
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

// logFailure is quiet, because every failure here is routine at a change of
// leader or version, and the work comes due again.
func (k *Keeper) logFailure(work string, err error) {
	if err != nil {
		k.cfg.Logger.Debug("could not "+work, "error", err)
	}
}

// duringReign returns a context that also ends when the leadership changes.
func (k *Keeper) duringReign(ctx context.Context) (context.Context, context.CancelFunc) {
	k.mu.Lock()
	reign := k.reign
	k.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(reign, cancel)
	return ctx, func() { stop(); cancel() }
}

// confirmLeadership returns a term in which this member led after the call
// began, with every earlier term's entries applied and the timers running.
func (k *Keeper) confirmLeadership(ctx context.Context) (consensus.Term, error) {
	before := k.cfg.Status()
	if before.Leader != k.cfg.ID {
		return 0, errNotLeading
	}
	if err := k.cfg.Barrier.Wait(ctx); err != nil {
		return 0, err
	}
	// A deposed leader's barrier succeeds too, by asking its successor.
	if after := k.cfg.Status(); after.Leader != before.Leader || after.Term != before.Term {
		return 0, errNotLeading
	}
	k.startTimers(before.Term)
	return before.Term, nil
}

func (k *Keeper) startTimers(term consensus.Term) {
	t := k.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.timers != nil && t.timers.term >= term {
		return
	}
	t.timers = &timers{term: term, interval: k.cfg.CheckpointInterval, byID: make(map[int64]*timer, len(t.leases)), sooner: k.wake}
	now := time.Now()
	for id, lease := range t.leases {
		t.timers.start(id, lease, now, k.cfg.Election)
	}
}

// dropTimers frees the timers of terms before the given one. Those of the
// present term stay, since their decisions could still apply.
func (k *Keeper) dropTimers(before consensus.Term) {
	t := k.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.timers != nil && t.timers.term < before {
		t.timers = nil
	}
}

// withTimers calls use under the table's lock, if the timers are that term's.
func (k *Keeper) withTimers(term consensus.Term, use func(*timers)) error {
	t := k.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.timers == nil || t.timers.term != term {
		return errNotLeading
	}
	use(t.timers)
	return nil
}

func (k *Keeper) proposeExpiry(ctx context.Context, term consensus.Term, leases []*recordpb.ExpiredLease) error {
	expiry := &recordpb.LeaseExpiry{Term: uint64(term), Leases: leases}
	return k.propose(ctx, &recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Expiry{Expiry: expiry}})
}

func (k *Keeper) propose(ctx context.Context, cmd *recordpb.LeaseCommand) error {
	_, err := k.cfg.Proposer.Propose(ctx, &recordpb.Command{Op: &recordpb.Command_Lease{Lease: cmd}})
	return err
}
