package integrity

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/release"
)

// This file compares hashes of whole stores, which every build can give.

// auditTimeout allows for a large store, whose hash and compaction pause for clients.
const auditTimeout = 30 * time.Minute

// hash is comparable only with one that covers the same revisions.
type hash struct {
	From    int64  `json:"from"`
	Through int64  `json:"through"`
	Sum     uint32 `json:"sum"`
}

// CheckSelf fails if the other members outvote this one about its whole store. It
// waits for every member that is connected.
func (c *Checker) CheckSelf(ctx context.Context) error {
	revision := c.State.Keys.Revision()
	if slices.Contains(suspects(gather(ctx, c, question{Revision: revision}, c.hashes)), c.Self) {
		return fmt.Errorf("this member's data differs from the other members' at revision %d; remove the member, and add it again with an empty data directory", revision)
	}
	c.CheckNewest(ctx)
	return ctx.Err()
}

// compareHashes compares the hashes recorded at compactions, and those of the whole
// stores if a member cannot take part in a scan.
func (c *Checker) compareHashes(ctx context.Context) {
	whole, recorded := time.Tick(c.Interval), time.Tick(c.CompactionInterval)
	for {
		select {
		case <-whole:
			if c.IsLeader() && !c.allScan(ctx) {
				c.audit(ctx, question{Revision: c.State.Keys.Revision()})
			}
		case <-recorded:
			c.audit(ctx, question{Compacted: c.State.Keys.CompactRevision()})
		case <-ctx.Done():
			return
		}
	}
}

func (c *Checker) allScan(ctx context.Context) bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(c.askDigests(ctx, pieceTimeout))), func(a answer) bool { return !a.understood() })
}

func (c *Checker) audit(ctx context.Context, q question) {
	if !c.IsLeader() || c.State.Alarms.Raised(pb.AlarmType_CORRUPT) {
		return
	}
	loads := c.State.Keys.Loads()
	asking, cancel := context.WithTimeout(ctx, auditTimeout)
	defer cancel()
	found := suspects(gather(asking, c, q, c.hashes))
	if len(found) > 0 && c.Barrier(ctx) == nil && c.State.Keys.Loads() == loads && !c.State.Alarms.Raised(pb.AlarmType_CORRUPT) {
		c.raise(ctx, found)
	}
}

func (c *Checker) hashes(ctx context.Context, q question) (hashes []hash, err error) {
	if q.Revision > c.State.Keys.Revision() {
		if err := c.Barrier(ctx); err != nil {
			return nil, err
		}
	}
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
