package verify

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// scanLimit bounds the comparison of single revisions, whose watch may fall silent.
const scanLimit = time.Minute

// History is a member of the source.
type History interface {
	Source
	Watcher
	Compaction(ctx context.Context, above int64) (int64, error)
}

// LastCommon returns the latest revision through which a source that has gone its own
// way is known to have this cluster's history. The trail's record in s is a little behind
// the replay, and says nothing of a source that was restored. It counts only where nothing
// can be compared, and nothing speaks against it.
//
// An error says that the source did not answer, and that a later call may find more.
// The revision is then the best that is known.
func LastCommon(ctx context.Context, c *local.Cluster, s move.State, m History) (int64, error) {
	at, err := Progress(ctx, c, s, m)
	if err == nil {
		_, err = Keys(ctx, c, m, s.Trailed)
	}
	if err == nil {
		return extend(ctx, c, m, s.Trailed, at.Revision)
	}
	if _, restored := errors.AsType[Divergence](err); !restored {
		return s.Trailed, unlessFinal(err)
	}
	oldest := max(c.Parts.Keys.CompactRevision(), 1)
	compacted, err := m.Compaction(ctx, oldest)
	if oldest = max(oldest, compacted); err == nil {
		_, err = Keys(ctx, c, m, oldest)
	}
	if err != nil {
		return 1, unlessFinal(err)
	}
	return extend(ctx, c, m, oldest, at.Revision)
}

// extend goes on from a revision at which both sides are equal, to the first difference
// or failure.
func extend(ctx context.Context, c *local.Cluster, m Watcher, common, reached int64) (int64, error) {
	last := min(reached, c.Revision())
	if last <= common {
		return common, nil
	}
	ctx, cancel := context.WithTimeout(ctx, scanLimit)
	defer cancel()
	err := Revisions(ctx, c, m, common+1, c.Barrier, func(equal int64) error {
		if common = equal; equal == last {
			return errLastCompared
		}
		return nil
	})
	return common, unlessFinal(err)
}

var errLastCompared = errors.New("no later revision is on both sides")

// unlessFinal drops an error that another try would meet again.
func unlessFinal(err error) error {
	_, diverged := errors.AsType[Divergence](err)
	_, compacted := errors.AsType[source.Compacted](err)
	if diverged || compacted || errors.Is(err, errLastCompared) || errors.Is(err, rpctypes.ErrGRPCCompacted) || errors.Is(err, rpctypes.ErrGRPCFutureRev) {
		return nil
	}
	return err
}
