package proposer

import (
	"context"
	"runtime"
	"sync"
	"time"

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

	// Resend is how long an entry may go unanswered under one leader before it
	// is presumed lost, and Timeout how long a command may wait in all.
	Resend, Timeout time.Duration

	// OnGivenUp is called for each command that gets no result from apply.
	OnGivenUp func()
}

// Log is the part of a consensus node that takes proposals.
type Log interface {
	Propose(entry []byte) error
}

// Proposer is the one way into the log.
type Proposer struct {
	cfg     Config
	wake    wake.Signal
	refused wake.Signal

	mu      sync.Mutex
	queue   queue
	stopped bool
}

// New returns a proposer that holds commands until it is run.
func New(cfg Config) *Proposer {
	return &Proposer{
		cfg:     cfg,
		wake:    wake.NewSignal(),
		refused: wake.NewSignal(),
		queue:   queue{pending: map[Sequence]*request{}},
	}
}

// Propose has c applied at most once, and returns this member's result. After
// a timeout or a cancellation, c may still take effect. Errors are gRPC
// statuses.
func (p *Proposer) Propose(ctx context.Context, c *recordpb.Command) (proto.Message, error) {
	envelope, err := command.Seal(c)
	if err != nil {
		return nil, err
	}
	if len(envelope.Command) > maxCommandBytes {
		return nil, rpctypes.ErrGRPCRequestTooLarge
	}
	if err := command.Gate(envelope, p.cfg.ClusterVersion()); err != nil {
		return nil, err
	}
	r := &request{envelope: envelope, arrived: time.Now(), done: make(chan Outcome, 1)}
	if err := p.enqueue(r); err != nil {
		p.cfg.OnGivenUp()
		return nil, err
	}

	var outcome Outcome
	select {
	case outcome = <-r.done:
	case <-ctx.Done():
		p.cfg.OnGivenUp()
		p.Resolve([]Outcome{{Sequence: Sequence(envelope.Sequence), Err: status.FromContextError(ctx.Err()).Err()}})
		outcome = <-r.done
	}
	return outcome.Response, outcome.Err
}

func (p *Proposer) enqueue(r *request) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return rpctypes.ErrGRPCStopped
	}
	err := p.queue.add(r)
	if p.queue.mayBoard() {
		p.wake.Raise()
	}
	return err
}

// Resolve answers commands. Apply calls it once their effects are visible.
func (p *Proposer) Resolve(outcomes []Outcome) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, o := range outcomes {
		p.queue.resolve(o)
	}
	if p.queue.mayBoard() {
		p.wake.Raise()
	}
}

// Pending returns the number of unresolved commands.
func (p *Proposer) Pending() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.queue.pending)
}

// Run sends commands to the leader, and takes those of other members while
// this one leads, until ctx ends. Commands then unresolved fail.
func (p *Proposer) Run(ctx context.Context, log Log) {
	defer p.cfg.Transport.Serve(consensus.Handler{Message: func(from consensus.ID, entry []byte) {
		if len(entry) == 0 {
			p.refused.Raise()
		} else if log.Propose(entry) != nil {
			p.cfg.Transport.Send(from, nil)
		}
	}})()
	defer p.stop()

	sweep := time.NewTicker(p.cfg.Resend / 2)
	defer sweep.Stop()
	var retry <-chan time.Time
	reign := p.cfg.Leadership.Reign()
	for {
		if retry == nil && reign.Leader != 0 && !p.flush(log, reign.Leader) {
			retry = time.After(retryPause)
		}
		select {
		case <-p.wake:
			// The scheduler runs this next; let calls that are ready join first.
			runtime.Gosched()
		case <-p.refused:
			if retry == nil {
				retry = time.After(retryPause)
			}
		case now := <-retry:
			retry = nil
			p.recall(now)
		case <-reign.Context.Done():
			reign, retry = p.cfg.Leadership.Reign(), nil
			p.recall(time.Now())
		case now := <-sweep.C:
			p.expire(now.Add(-p.cfg.Timeout), rpctypes.ErrGRPCTimeout)
			p.recall(now.Add(-p.cfg.Resend))
		case <-ctx.Done():
			return
		}
	}
}

// flush sends every entry that is due, and reports false if one was refused.
func (p *Proposer) flush(log Log, leader consensus.ID) bool {
	for {
		p.mu.Lock()
		proposal := &recordpb.Proposal{
			Member:    uint64(p.cfg.Self),
			Boot:      p.cfg.Boot,
			Floor:     uint64(p.queue.retired + 1),
			Envelopes: p.queue.next(time.Now()),
		}
		p.mu.Unlock()
		if len(proposal.Envelopes) == 0 {
			return true
		}
		entry, err := command.Pack(proposal)
		switch {
		case err != nil:
			return false
		case leader == p.cfg.Self:
			if log.Propose(entry) != nil {
				return false
			}
		case !p.cfg.Transport.Send(leader, entry):
			return false
		}
	}
}

func (p *Proposer) recall(sentBefore time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue.recall(sentBefore)
}

func (p *Proposer) expire(arrivedBefore time.Time, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	waiting := len(p.queue.pending)
	p.queue.fail(arrivedBefore, err)
	for range waiting - len(p.queue.pending) {
		p.cfg.OnGivenUp()
	}
}

func (p *Proposer) stop() {
	p.mu.Lock()
	p.stopped = true
	p.mu.Unlock()
	p.expire(time.Now().Add(time.Hour), rpctypes.ErrGRPCStopped)
}
