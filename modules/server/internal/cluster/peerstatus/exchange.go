// Package peerstatus lets a member ask the others how they are.
//
// It needs no leader and no quorum. Requests and replies are JSON documents to
// which fields are only ever added, so any release can ask any other.
package peerstatus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/upgrade"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

const (
	// patience is how long a connected member may take to answer.
	patience = time.Second
	// pollEvery spaces the questions to a member that is catching up.
	pollEvery = 5 * time.Millisecond
)

// Report is what a member says of itself.
type Report struct {
	upgrade.Status
	Backend   backend.Name    `json:"backend"`
	Consensus consensus.Name  `json:"consensus"`
	Applied   consensus.Index `json:"applied"`
	Leader    consensus.ID    `json:"leader,string"`
	Term      consensus.Term  `json:"term"`
	// Quota is nil from a release that does not report it.
	Quota *Quota `json:"quota,omitempty"`
	// Surveyed counts the bytes that a survey of all the data has read so far.
	Surveyed int64 `json:"surveyed,omitempty"`
	// Backup is nil from a member without --backup-to.
	Backup *admin.BackupStatus `json:"backup,omitempty"`
}

// Quota is a member's use of its quota. LimitBytes is zero if it has none.
type Quota struct {
	UsedBytes  int64 `json:"used_bytes"`
	LimitBytes int64 `json:"limit_bytes,omitempty"`
}

// request asks for a [Report] or, if it has a target, a [downgrade.Survey].
type request struct {
	Survey version.Version `json:"survey,omitzero"`
	// Extent is ignored by the first release, which reads everything.
	Extent Extent `json:"extent,omitempty"`
	// Flags says that the sender knows a survey's RefusedFlag.
	Flags bool `json:"flags,omitempty"`
}

// Config is what an [Exchange] needs. Every field is required.
type Config struct {
	Self      membership.Identity
	Members   *membership.Store
	Transport consensus.Transport
	Upgrade   func() upgrade.Status
	Status    func() consensus.Status
	Position  func() consensus.Position
	Quota     func() Quota
	Backup    func() *admin.BackupStatus
	// Estimate tries a migration of the present data, and writes nothing. It tells next
	// the size of each row, and passes over the rest of a table if that returns false.
	Estimate func(ctx context.Context, from, to version.Version, next func(bytes int) bool) (schema.Estimate, error)
	// RefusedFlag returns a flag of this member with which a release would not start, or "".
	RefusedFlag func(target version.Version) string
	// ProbeRefusedFlag finds that out about another member, whose build does not say.
	ProbeRefusedFlag func(ctx context.Context, id consensus.ID, binary, target version.Version) string
	// DataDir is where free space is measured.
	DataDir string
}

// Exchange asks for reports and answers with them. It is safe for concurrent use.
type Exchange struct {
	cfg Config
	// surveying admits one scan of all the data at a time.
	surveying *semaphore.Weighted
	surveyed  atomic.Int64
}

// New returns an exchange that can ask at once, and answers once it serves.
func New(cfg Config) *Exchange { return &Exchange{cfg: cfg, surveying: semaphore.NewWeighted(1)} }

// Serve answers the other members until stop is called.
func (e *Exchange) Serve() (stop func()) {
	return e.cfg.Transport.Serve(consensus.Handler{Call: e.answer})
}

func (e *Exchange) answer(ctx context.Context, _ consensus.ID, message []byte) ([]byte, error) {
	var r request
	if err := json.Unmarshal(message, &r); err != nil {
		return nil, fmt.Errorf("malformed request for a report: %w", err)
	}
	if !r.Survey.IsZero() {
		survey, err := e.survey(ctx, r.Survey, r.Extent)
		if err != nil {
			return nil, err
		}
		return json.Marshal(e.withFlags(survey, r))
	}
	status, quota := e.cfg.Status(), e.cfg.Quota()
	return json.Marshal(Report{
		Status: e.cfg.Upgrade(), Backend: e.cfg.Self.Backend, Consensus: e.cfg.Self.Consensus,
		Applied: e.cfg.Position().Index, Leader: status.Leader, Term: status.Term, Quota: &quota,
		Surveyed: e.surveyed.Load(), Backup: e.cfg.Backup(),
	})
}

func ask[Reply any](ctx context.Context, e *Exchange, id consensus.ID, r request) (reply Reply, err error) {
	message, err := json.Marshal(r)
	if err != nil {
		return reply, err
	}
	if id == e.cfg.Self.ID {
		message, err = e.answer(ctx, id, message)
	} else {
		message, err = e.cfg.Transport.Call(ctx, id, message)
	}
	if err == nil {
		err = json.Unmarshal(message, &reply)
	}
	return reply, err
}

// askAll asks every member at once, and keeps the answers that come.
func askAll[Reply any](e *Exchange, askOne func(consensus.ID) (Reply, error)) map[consensus.ID]Reply {
	var (
		wg      sync.WaitGroup
		mu      sync.Mutex
		replies = map[consensus.ID]Reply{}
	)
	for _, m := range e.cfg.Members.Current().Members {
		wg.Go(func() {
			if reply, err := askOne(m.ID); err == nil {
				mu.Lock()
				defer mu.Unlock()
				replies[m.ID] = reply
			}
		})
	}
	wg.Wait()
	return replies
}

// Ask returns one member's report, or an error within a second.
func (e *Exchange) Ask(ctx context.Context, id consensus.ID) (Report, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return ask[Report](ctx, e, id, request{})
}

// Gather returns the reports of the members that answer within a second, this
// one included.
func (e *Exchange) Gather(ctx context.Context) map[consensus.ID]Report {
	return askAll(e, func(id consensus.ID) (Report, error) { return e.Ask(ctx, id) })
}

// Await waits until a member has applied an index. It fails as soon as the
// member does not answer, or when ctx ends.
func (e *Exchange) Await(ctx context.Context, id consensus.ID, index consensus.Index) error {
	for {
		r, err := e.Ask(ctx, id)
		if err != nil || r.Applied >= index {
			return err
		}
		if err := wake.Sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
}

// AwaitAll waits until every started member has applied an index, or ctx ends. It
// gives up on a member that has applied nothing new for the given time, whether
// that member answers or not. A log that is cut after that costs no member a
// snapshot, except one that has stood still for so long.
func (e *Exchange) AwaitAll(ctx context.Context, index consensus.Index, stalled time.Duration) {
	var wg sync.WaitGroup
	for _, m := range e.cfg.Members.Current().Members {
		if m.Started {
			wg.Go(func() { e.awaitWhileMoving(ctx, m.ID, index, stalled) })
		}
	}
	wg.Wait()
}

func (e *Exchange) awaitWhileMoving(ctx context.Context, id consensus.ID, index consensus.Index, stalled time.Duration) {
	var applied consensus.Index
	for moved := time.Now(); time.Since(moved) < stalled; {
		if r, err := e.Ask(ctx, id); err == nil && r.Applied > applied {
			applied, moved = r.Applied, time.Now()
		}
		if applied >= index || wake.Sleep(ctx, pollEvery) != nil {
			return
		}
	}
}

// ErrNoSuccessor means that no other voter is reachable and caught up.
var ErrNoSuccessor = errors.New("no other voter is reachable and caught up")

// Successor returns the first other voter that is found to have applied all
// that this member has, and which is therefore fit to take over as the leader.
func (e *Exchange) Successor(ctx context.Context) (consensus.ID, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	at := e.cfg.Position()
	var (
		first     sync.Once
		successor consensus.ID
	)
	askAll(e, func(id consensus.ID) (struct{}, error) {
		if id != e.cfg.Self.ID && at.Configuration.Role(id) == consensus.Voter && e.Await(ctx, id, at.Index) == nil {
			first.Do(func() { successor = id })
			cancel()
		}
		return struct{}{}, nil
	})
	if successor == 0 {
		return 0, ErrNoSuccessor
	}
	return successor, nil
}
