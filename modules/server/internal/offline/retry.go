package offline

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

const (
	firstRetry, longestRetry = 250 * time.Millisecond, 4 * time.Second
	// retryFor is how long a call is repeated after its first failure.
	retryFor = 20 * time.Second
	// firstAnswer is for a file system that has hung. It lets two calls to S3 stall, and say so.
	firstAnswer = 32 * time.Second
)

// retrying repeats the reads and lists that fail. Until the store has answered, the likely cause
// is a wrong URL or credential, so it repeats only once.
type retrying struct {
	objectstore.Store
	answered atomic.Bool
}

func (r *retrying) Read(ctx context.Context, name string, limit int64) ([]byte, error) {
	return retry(ctx, r, func(ctx context.Context) ([]byte, error) { return r.Store.Read(ctx, name, limit) })
}

func (r *retrying) List(ctx context.Context, folder string) ([]objectstore.Entry, error) {
	return retry(ctx, r, func(ctx context.Context) ([]objectstore.Entry, error) { return r.Store.List(ctx, folder) })
}

func retry[T any](ctx context.Context, r *retrying, call func(context.Context) (T, error)) (T, error) {
	answered := r.answered.Load()
	if !answered {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, firstAnswer)
		defer cancel()
	}
	var failed time.Time
	for pauses := wake.Backoff(firstRetry, longestRetry); ; {
		result, err := call(ctx)
		switch {
		case err == nil || errors.Is(err, objectstore.ErrNotFound):
			r.answered.Store(true)
			return result, err
		case !answered && errors.Is(ctx.Err(), context.DeadlineExceeded):
			return result, fmt.Errorf("the store has not answered in %s: %w", firstAnswer, err)
		case failed.IsZero():
			failed = time.Now()
		case !answered || time.Since(failed) >= retryFor:
			return result, err
		}
		if wake.Sleep(ctx, pauses.NextBackOff()) != nil {
			return result, err
		}
	}
}
