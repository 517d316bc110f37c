package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// longestWait measures what a stock client with 16 writers sees of some rolls.
func longestWait(name string, rolls func(context.Context, *rig) error) func(context.Context, *rig) error {
	return func(ctx context.Context, r *rig) error {
		client := r.ClientConfig()
		client.DialOptions = nil // gRPC's default backoff
		writers, err := load.Start(ctx, load.Config{Client: client, Writers: 16, Interval: time.Nanosecond})
		if err != nil {
			return err
		}
		defer writers.Close()
		if err := errors.Join(writers.AwaitWrites(ctx, 1000), rolls(ctx, r), writers.AwaitWrites(ctx, 1000)); err != nil {
			return err
		}
		history, err := writers.Stop(ctx)
		if err != nil {
			return err
		}
		summary := history.Summary()
		r.recordAs(total, name+": failed requests", float64(summary.Failed+summary.Unknown))
		r.record(name+": longest wait, ms", milliseconds(summary.Slowest))
		r.recordAs(worst, name+": longest wait of all, ms", milliseconds(summary.Slowest))
		return nil
	}
}

// restartWithoutPause stops each member as soon as the one before it is healthy.
func restartWithoutPause(ctx context.Context, r *rig) error {
	for _, m := range r.Members() {
		if err := m.Stop(ctx); err != nil {
			return err
		}
		if err := startHealthy(ctx, m); err != nil {
			return err
		}
	}
	return nil
}

// withHeldSockets first gives each member its client port as systemd would.
func withHeldSockets(run func(context.Context, *rig) error) func(context.Context, *rig) error {
	return func(ctx context.Context, r *rig) error {
		for _, m := range r.Members() {
			if err := errors.Join(m.Stop(ctx), m.HoldClientSocket(), m.Restart(ctx)); err != nil {
				return err
			}
		}
		return run(ctx, r)
	}
}

// rollOutWithoutPause has rungctl upgrade, restart and downgrade the cluster,
// one run straight after the other.
func rollOutWithoutPause(ctx context.Context, r *rig) error {
	// The bench owns the members, so rungctl's command asks it through two pipes.
	const command = `echo "$RUNG_MEMBER_NAME $RUNG_TO" > request && read status < reply && exit "$status"`
	requests, err := openPipe(filepath.Join(r.Dir(), "request"))
	if err != nil {
		return err
	}
	defer func() { _ = requests.Close() }()
	replies, err := openPipe(filepath.Join(r.Dir(), "reply"))
	if err != nil {
		return err
	}
	defer func() { _ = replies.Close() }()
	go func() {
		for lines := bufio.NewScanner(requests); lines.Scan(); {
			status := 0
			name, to, _ := strings.Cut(lines.Text(), " ")
			if err := r.replace(ctx, r.Member(name), cluster.Release(to)); err != nil {
				fmt.Fprintln(os.Stderr, err)
				status = 1
			}
			_, _ = fmt.Fprintln(replies, status)
		}
	}()

	rungctl, err := filepath.Abs(r.options.rungctl)
	if err != nil {
		return err
	}
	for _, goal := range []string{"--to=3.7.200", "--restart", "--to=3.7.0"} {
		args := append(r.ClientFlags(), "rollout", goal, "--pause=0s", "--no-backup", "--exec", command)
		if exit, err := r.RunTool(ctx, cluster.Command{Path: rungctl, Args: args}); err != nil || exit.Code != 0 {
			return errors.Join(err, fmt.Errorf("rollout %s: %s", goal, exit))
		}
	}
	return nil
}

// openPipe makes a named pipe, and opens both its ends so that it outlives each user.
func openPipe(path string) (*os.File, error) {
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR, 0)
}

func (r *rig) replace(ctx context.Context, m *cluster.Member, to cluster.Release) (err error) {
	if m.Binary, err = r.system.binaries.Release(to); err != nil {
		return err
	}
	if err := m.Stop(ctx); err != nil {
		return err
	}
	return m.Start()
}
