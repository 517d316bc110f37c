package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

const (
	pollEvery = 50 * time.Millisecond
	// reportEvery is the least time between two lines of progress.
	reportEvery = time.Second
)

// awaitSettled shows progress until pending returns no member. It keeps polling
// through elections and restarts, and calls pending only when there is a quorum.
func (c cluster) awaitSettled(ctx context.Context, pending func(*admin.Status) ([]admin.Member, error)) (*admin.Status, error) {
	var waiting, shown string
	var shownAt time.Time
	for {
		switch s, err := c.status(ctx); {
		case ctx.Err() != nil:
		case status.Code(err) == codes.Unavailable, status.Code(err) == codes.DeadlineExceeded:
			waiting = "an answer from the cluster"
		case err != nil:
			return nil, err
		case !s.Quorum:
			waiting = "a quorum"
		default:
			members, err := pending(s)
			if err != nil || len(members) == 0 {
				return s, err
			}
			waiting = display.Progress(members)
		}
		if waiting != shown && time.Since(shownAt) >= reportEvery {
			c.cmd.PrintErrf("Waiting for %s\n", waiting)
			shown, shownAt = waiting, time.Now()
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("stopped waiting for %s; the cluster carries on, and the command can be repeated: %w",
				cmp.Or(waiting, "the cluster"), ctx.Err())
		case <-time.After(pollEvery):
		}
	}
}

// reachable drops the unreachable members, which cannot be waited for.
func reachable(members []admin.Member) []admin.Member {
	return slices.DeleteFunc(members, func(m admin.Member) bool { return !m.Reachable })
}

// awaitApplied waits, for --command-timeout at most, until the members have
// acted on a command. A raise cannot end while a member is down, so in that case
// it returns at once, with a status whose advice names that member.
func (c cluster) awaitApplied(ctx context.Context) (s *admin.Status, err error) {
	err = c.withTimeout(ctx, func(ctx context.Context) error {
		s, err = c.awaitSettled(ctx, func(s *admin.Status) ([]admin.Member, error) {
			all := s.Unsettled()
			up := reachable(s.Unsettled())
			if s.Phase == version.Raising && len(up) < len(all) {
				return nil, nil
			}
			return up, nil
		})
		return err
	})
	return s, err
}
