package uploader

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
)

// segmentEnd is the state at the end of a segment.
type segmentEnd struct {
	*cut
	segment timeline.Header
	// backup has the keys with which the segment was written. A restore reads it with the snapshot.
	backup timeline.Backup
}

// job is a task that works on such a state, beside the upload of later segments.
type job struct {
	// cuts has room for one.
	cuts chan segmentEnd
	// busy lasts from a cut's arrival until the task is ready for the next.
	busy atomic.Bool
	took bool
}

// give hands a cut to a job that is not busy.
func (j *job) give(at segmentEnd) {
	j.busy.Store(true)
	j.cuts <- at
}

// do waits for a job's next cut. After a failure it rests for as long as it has worked.
func (w *writer) do(ctx context.Context, j *job, work func(context.Context, segmentEnd) error) error {
	if j.took {
		j.busy.Store(false)
	}
	select {
	case at := <-j.cuts:
		j.took = true
		began := time.Now()
		err := w.whileRoom(ctx, func(ctx context.Context) error { return work(ctx, at) })
		if at.close(); err != nil {
			_ = wake.Sleep(ctx, min(time.Since(began), patientPause)) // the runner looks at ctx
		}
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// drop closes a cut that came as the term ended.
func (j *job) drop() {
	select {
	case at := <-j.cuts:
		at.close()
	default:
	}
}
