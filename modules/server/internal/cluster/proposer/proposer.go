package proposer

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Config is what a Proposer needs.
type Config struct {
	Self consensus.ID
	// Boot is durable, and higher than in any earlier run of this member.
	Boot       uint64
	Leadership *Leadership
	// Transport carries entries to the leader. An empty message is its refusal.
	Transport      consensus.Transport
	ClusterVersion func() version.Version
	// AskForJump, if not nil, sets the fields of a command that make the revision jump.
	// It sees every command, so none comes before the jump.
	AskForJump func(context.Context, *recordpb.Command) error

	// Inquire is how long an entry may go unanswered before the leader is asked
	// whether it has it.
	Inquire time.Duration
	// Timeout is how long a command waits while the queue does not move.
	Timeout time.Duration
	// CatchUp waits, for a bounded time, until the member has applied all that is
	// committed.
	CatchUp func(context.Context) error
	// ApplyProgress rises while the local state machine is at work.
	ApplyProgress func() uint64

	// OnGivenUp is called for each command that gets no result from apply.
	OnGivenUp func()
}

// Log is the part of a consensus node that takes proposals.
type Log interface {
	Propose(entry []byte) error
}

// Proposer is the one way into the log.
type Proposer struct {
	cfg Config
	// wake says that there is something to send, refused that the leader has
	// turned an entry down, and replaced that a snapshot has been installed.
	wake, refused, replaced wake.Signal

	trips trips

	mu      sync.Mutex
	queue   queue
	stopped bool
}

// New returns a proposer that holds commands until it is run.
func New(cfg Config) *Proposer {
	return &Proposer{cfg: cfg, wake: wake.NewSignal(), refused: wake.NewSignal(), replaced: wake.NewSignal(), queue: newQueue()}
}

// Collectors returns the proposer's metrics, for the caller to register.
func (p *Proposer) Collectors() []prometheus.Collector {
	return []prometheus.Collector{p.queue.room.Count, p.queue.room.Bytes}
}

// Propose has c applied at most once, and returns this member's result. After
// a timeout or a cancellation, c may still take effect. Errors are gRPC
// statuses.
func (p *Proposer) Propose(ctx context.Context, c *recordpb.Command) (proto.Message, error) {
	if p.cfg.AskForJump != nil {
		if err := p.cfg.AskForJump(ctx, c); err != nil {
			return nil, err
		}
	}
	cluster := p.cfg.ClusterVersion()
	if err := command.Restrict(c, cluster); err != nil {
		return nil, err
	}
	envelope, err := command.Seal(c)
	if err != nil {
		return nil, err
	}
	if len(envelope.Command) > maxCommandBytes {
		return nil, rpctypes.ErrGRPCRequestTooLarge
	}
	if err := command.Gate(envelope, cluster); err != nil {
		return nil, err
	}
	r := &request{envelope: envelope, urgent: command.IsUrgent(c), arrived: time.Now(), done: make(chan command.Outcome, 1)}
	r.deadline, _ = ctx.Deadline()
	if err := p.enqueue(r); err != nil {
		p.cfg.OnGivenUp()
		return nil, err
	}

	select {
	case outcome := <-r.done:
		if !r.applied {
			p.cfg.OnGivenUp()
		}
		return outcome.Response, outcome.Err
	case <-ctx.Done():
		p.cfg.OnGivenUp()
		p.abandon(r)
		return nil, status.FromContextError(ctx.Err()).Err()
	}
}

func (p *Proposer) enqueue(r *request) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return rpctypes.ErrGRPCStopped
	}
	err := p.queue.add(r)
	if p.queue.mayPack() {
		p.wake.Raise()
	}
	return err
}

func (p *Proposer) abandon(r *request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.abandoned = true; r.entry == nil && !r.resolved {
		p.queue.fail(r, nil)
	}
}

// Resolve answers commands. Apply calls it after every batch, once that is visible.
func (p *Proposer) Resolve(outcomes []command.Outcome) {
	now := time.Now()
	p.trips.end(now)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, o := range outcomes {
		p.queue.apply(o, now)
	}
	if p.queue.mayPack() {
		p.wake.Raise()
	}
}

// StateReplaced says that a snapshot has been installed. Entries in flight may lie
// inside it, and apply will answer them only if they are sent again.
func (p *Proposer) StateReplaced() { p.replaced.Raise() }

// Pending returns the number of unresolved commands.
func (p *Proposer) Pending() int { return int(p.queue.room.Count.Used()) }

// withQueue calls use under the lock.
func (p *Proposer) withQueue(use func(*queue)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	use(&p.queue)
}
