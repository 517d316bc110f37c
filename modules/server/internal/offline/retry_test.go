package offline

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

var errDown = errors.New("the store is down")

// outage is a store whose calls take a while to fail, until a time.
type outage struct {
	objectstore.Store
	until time.Time
	takes time.Duration
}

func (o *outage) List(ctx context.Context, _ string) ([]objectstore.Entry, error) {
	if !time.Now().Before(o.until) {
		return nil, nil
	}
	if err := wake.Sleep(ctx, o.takes); err != nil {
		return nil, err
	}
	return nil, errDown
}

func (o *outage) Read(ctx context.Context, _ string, _ int64) ([]byte, error) {
	if _, err := o.List(ctx, ""); err != nil {
		return nil, err
	}
	return nil, objectstore.ErrNotFound
}

func TestRetries(t *testing.T) {
	const stall = 15 * time.Second
	for name, tc := range map[string]struct {
		answered             bool
		lasts, takes, within time.Duration
		want                 error
	}{
		"a missing file":           {within: 0, want: objectstore.ErrNotFound},
		"a first call that fails":  {lasts: time.Millisecond, within: time.Second, want: objectstore.ErrNotFound},
		"a store that refuses":     {lasts: time.Hour, within: time.Second, want: errDown},
		"a store that stalls":      {lasts: time.Hour, takes: stall, within: 31 * time.Second, want: errDown},
		"a file system that hangs": {lasts: time.Hour, takes: time.Hour, within: firstAnswer, want: context.DeadlineExceeded},
		"a restart":                {answered: true, lasts: 19 * time.Second, within: 24 * time.Second, want: objectstore.ErrNotFound},
		"a stall":                  {answered: true, lasts: time.Second, takes: stall, within: 16 * time.Second, want: objectstore.ErrNotFound},
		"a store that goes away":   {answered: true, lasts: time.Hour, within: 25 * time.Second, want: errDown},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := new(outage)
			r := &retrying{Store: store}
			if tc.answered {
				_, err := r.List(t.Context(), "")
				check(t, err)
			}
			began := time.Now()
			store.until, store.takes = began.Add(tc.lasts), tc.takes
			if _, err := r.Read(t.Context(), "name", 1); !errors.Is(err, tc.want) || time.Since(began) > tc.within {
				t.Errorf("%s gave %v after %s", name, err, time.Since(began))
			}
		})
	}
}
