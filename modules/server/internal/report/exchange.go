// Package report lets a member ask the others how they are.
//
// It needs no leader and no quorum. Requests and replies are JSON documents to
// which fields are only ever added, so any release can ask any other.
package report

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/downgrade"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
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
	upgrade.Standing
	Backend   backend.Name    `json:"backend"`
	Consensus consensus.Name  `json:"consensus"`
	Applied   consensus.Index `json:"applied"`
	Leader    consensus.ID    `json:"leader,string"`
	Term      consensus.Term  `json:"term"`
}

// request asks for a [Report] or, if it has a target, a [downgrade.Survey].
type request struct {
	Survey version.Version `json:"survey,omitzero"`
}

// Config is what an [Exchange] needs. Every field is required.
type Config struct {
	Self      membership.Identity
	Members   *membership.Store
	Transport consensus.Transport
	Standing  func() upgrade.Standing
	Status    func() consensus.Status
	Position  func() consensus.Position
	// Estimate tries a migration of the present data, and writes nothing.
	Estimate func(ctx context.Context, from, to version.Version) (schema.Estimate, error)
	// DataDir is where free space is measured.
	DataDir string
}

// Exchange asks for reports and answers with them. It is safe for concurrent use.
type Exchange struct {
	cfg Config
	// surveying admits one scan of the data at a time.
	surveying chan struct{}
}

// New returns an exchange that can ask at once, and answers once it serves.
func New(cfg Config) *Exchange { return &Exchange{cfg: cfg, surveying: make(chan struct{}, 1)} }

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
		return json.Marshal(e.survey(ctx, r.Survey))
	}
	status := e.cfg.Status()
	return json.Marshal(Report{
		Standing: e.cfg.Standing(), Backend: e.cfg.Self.Backend, Consensus: e.cfg.Self.Consensus,
		Applied: e.cfg.Position().Index, Leader: status.Leader, Term: status.Term,
	})
}

func (e *Exchange) survey(ctx context.Context, target version.Version) downgrade.Survey {
	select {
	case e.surveying <- struct{}{}:
		defer func() { <-e.surveying }()
	case <-ctx.Done():
		return downgrade.Survey{Failure: ctx.Err().Error()}
	}
	estimate, err := e.cfg.Estimate(ctx, e.cfg.Standing().Storage, target)
	if err != nil {
		return downgrade.Survey{Failure: err.Error()}
	}
	return downgrade.Survey{Estimate: estimate, DiskFree: diskFree(e.cfg.DataDir)}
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

// Survey has every reachable member try a downgrade without writing. It takes
// as long as reading their data does.
func (e *Exchange) Survey(ctx context.Context, target version.Version) map[consensus.ID]downgrade.Survey {
	return askAll(e, func(id consensus.ID) (downgrade.Survey, error) {
		if _, err := e.Ask(ctx, id); err != nil {
			return downgrade.Survey{}, err
		}
		return ask[downgrade.Survey](ctx, e, id, request{Survey: target})
	})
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

// AwaitAll waits until every member that answers has applied an index, or until
// ctx ends. A log that is cut after that costs none of them a snapshot.
func (e *Exchange) AwaitAll(ctx context.Context, index consensus.Index) {
	askAll(e, func(id consensus.ID) (struct{}, error) { return struct{}{}, e.Await(ctx, id, index) })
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
