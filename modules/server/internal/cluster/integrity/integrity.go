// Package integrity finds a member whose data differs from the others'.
//
// Members compare hashes of logical content, which do not depend on the engine
// or the release. Two hashes are comparable only if they cover the same
// revisions. Questions and answers are JSON.
package integrity

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
)

const (
	// startTimeout is how long a member's start waits for the hashes.
	startTimeout = 2 * time.Minute
	// auditTimeout allows for a large store, whose hash and compaction pause for clients.
	auditTimeout = 30 * time.Minute
)

// question asks for the hash through Revision or, if that is zero, for the
// recorded hashes of the compactions through Compacted.
type question struct {
	Revision  int64 `json:"revision,omitempty"`
	Compacted int64 `json:"compacted,omitempty"`
}

type hash struct {
	From    int64  `json:"from"`
	Through int64  `json:"through"`
	Sum     uint32 `json:"sum"`
}

// Checker compares one member's hashes with the others'.
type Checker struct {
	Self      consensus.ID
	State     machine.Parts
	Transport consensus.Transport
	IsLeader  func() bool
	Barrier   func(context.Context) error
	Propose   func(context.Context, *recordpb.Command) (proto.Message, error)

	// While it leads, it compares the whole store at every Interval, and the
	// recorded hashes at every CompactionInterval. Zero is never.
	Interval, CompactionInterval time.Duration

	Logger *slog.Logger
}

// Run checks on schedule, and answers the other members, until ctx ends.
func (c *Checker) Run(ctx context.Context) {
	defer c.Transport.Serve(consensus.Handler{Call: c.answer})()
	whole, recorded := time.Tick(c.Interval), time.Tick(c.CompactionInterval)
	for {
		select {
		case <-whole:
			c.audit(ctx, question{Revision: c.State.Keys.Revision()})
		case <-recorded:
			c.audit(ctx, question{Compacted: c.State.Keys.CompactRevision()})
		case <-ctx.Done():
			return
		}
	}
}

// CheckSelf fails if the other members outvote this one about its data.
func (c *Checker) CheckSelf(ctx context.Context) error {
	revision := c.State.Keys.Revision()
	if slices.Contains(suspects(c.gather(ctx, question{Revision: revision}, startTimeout)), c.Self) {
		return fmt.Errorf("this member's data differs from the other members' at revision %d; remove the member, and add it again with an empty data directory", revision)
	}
	return nil
}

func (c *Checker) audit(ctx context.Context, q question) {
	if !c.IsLeader() || c.State.Alarms.Raised(pb.AlarmType_CORRUPT) {
		return
	}
	for _, member := range suspects(c.gather(ctx, q, auditTimeout)) {
		c.Logger.Error("members' data differs; replace the member named, then run \"etcdctl alarm disarm\"", "member", member.String())
		if _, err := c.Propose(ctx, alarm.Raise(member, pb.AlarmType_CORRUPT)); err != nil {
			c.Logger.Warn("could not raise the corruption alarm", "error", err)
		}
	}
}

// gather returns the hashes of the members that can answer.
func (c *Checker) gather(ctx context.Context, q question, timeout time.Duration) map[consensus.ID][]hash {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var (
		asking  sync.WaitGroup
		mu      sync.Mutex
		answers = map[consensus.ID][]hash{}
	)
	for _, member := range c.State.Members.Current().Members {
		asking.Go(func() {
			if hashes, err := c.ask(ctx, member.ID, q); err == nil {
				mu.Lock()
				defer mu.Unlock()
				answers[member.ID] = hashes
			} else if !errors.Is(ctx.Err(), context.Canceled) {
				c.Logger.Warn("a member's data was left out of the corruption check", "member", member.ID.String(), "error", err)
			}
		})
	}
	asking.Wait()
	return answers
}

func (c *Checker) ask(ctx context.Context, member consensus.ID, q question) (hashes []hash, err error) {
	if member == c.Self {
		return c.hashes(ctx, q)
	}
	request, err := json.Marshal(q)
	if err != nil {
		return nil, err
	}
	reply, err := c.Transport.Call(ctx, member, request)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(reply, &hashes)
	return hashes, err
}

func (c *Checker) answer(ctx context.Context, _ consensus.ID, request []byte) ([]byte, error) {
	var q question
	if err := json.Unmarshal(request, &q); err != nil {
		return nil, err
	}
	if q.Revision > c.State.Keys.Revision() {
		if err := c.Barrier(ctx); err != nil {
			return nil, err
		}
	}
	hashes, err := c.hashes(ctx, q)
	if err != nil {
		return nil, err
	}
	return json.Marshal(hashes)
}

func (c *Checker) hashes(ctx context.Context, q question) (hashes []hash, err error) {
	if q.Revision != 0 {
		h, err := c.State.Keys.HashRetained(ctx, q.Revision)
		return []hash{{From: h.CompactRevision, Through: h.Revision, Sum: h.Sum}}, err
	}
	if !c.State.Members.Enabled(release.CompactionHashes) {
		return nil, nil
	}
	// All members answer about the same compaction. If only the two quickest
	// did, and differed, there would be no majority to say which is wrong.
	if err := c.State.Keys.AwaitCompaction(ctx, q.Compacted); err != nil {
		return nil, err
	}
	recorded, err := c.State.Keys.CompactionHashes()
	for _, h := range recorded {
		if h.Revision <= q.Compacted {
			hashes = append(hashes, hash{From: h.CompactRevision, Through: h.Revision, Sum: h.Sum})
		}
	}
	return hashes, err
}
