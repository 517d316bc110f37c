package display

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/server/admin"
)

const preflightReportEvery = 2 * time.Second

// FollowPreflight prints how much each member has read, until stop is called.
func FollowPreflight(ctx context.Context, status func(context.Context) (*admin.Status, error), printf func(string, ...any)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	following.Go(func() {
		for tick := time.Tick(preflightReportEvery); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
			// The preflight itself reports a cluster that does not answer.
			if s, err := status(ctx); err == nil && checked(s) != "" {
				printf("Checking the data: %s", checked(s))
			}
		}
	})
	return func() { cancel(); following.Wait() }
}

func checked(s *admin.Status) string {
	var parts []string
	for _, m := range s.Members {
		if m.CheckedBytes > 0 {
			parts = append(parts, fmt.Sprintf("%s has read %s", Printable(m.Name), size(m.CheckedBytes)))
		}
	}
	return strings.Join(parts, ", ")
}
