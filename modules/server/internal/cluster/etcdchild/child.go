package etcdchild

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

// ErrRemoved means that etcd has ended because it is no longer a member of its cluster.
var ErrRemoved = errors.New("etcd has been permanently removed from its cluster")

var errNotRunning = errors.New("etcd is not running")

// maxQuickFailures is how often in a row etcd may end soon after its start.
const maxQuickFailures = 5

// timing holds the waits that no setting changes.
type timing struct {
	// steady is how long etcd must run for its end not to be a quick failure.
	steady time.Duration
	// firstPause and longestPause bound the backoff between starts.
	firstPause, longestPause time.Duration
	// predecessor is how long the child of an earlier member may take to end.
	predecessor time.Duration
}

// Config says which etcd runs, and on what.
type Config struct {
	Binary Binary
	// Settings are the operator's, and Environ is the environment without them.
	Settings []Setting
	Environ  []string
	// ClientURLs and PeerURLs are those that etcd advertises.
	ClientURLs, PeerURLs []string
	// TLS gives the cipher suites and versions that the settings allow.
	TLS             tlsconfig.Settings
	LogLevel        slog.Level
	ForceNewCluster bool
	// Private is the child's data directory. It must be closed to other users.
	Private string
	// Joins lists, as NAME=URL, the cluster that an etcd with no data is to join.
	Joins []string
	// StopTimeout is how long etcd may take to stop before it is killed.
	StopTimeout time.Duration
	Logger      *slog.Logger
	// Relay takes each line of etcd's output.
	Relay func(level slog.Level, line []byte)
}

// Child is an etcd that is kept running. Its methods may be called from any goroutine,
// but only one Run at a time.
type Child struct {
	binary         Binary
	private        string
	flags, environ []string
	authority      *authority
	stopTimeout    time.Duration
	timing         timing
	logger         *slog.Logger
	relay          func(slog.Level, []byte)

	// force says that the next process gets --force-new-cluster. Only Run uses it.
	force bool
	state atomic.Pointer[state]
	// unneeded is set by [Child.Dismiss].
	unneeded atomic.Bool
}

// state has either the directory of a running process's sockets, or the reason why none runs.
type state struct {
	sockets string
	problem error
}

// New checks that the binary takes the operator's settings. It writes no file.
func New(cfg Config) (*Child, error) {
	private, err := absolute(cfg.Private)
	if err != nil {
		return nil, err
	}
	flags, err := operatorFlags(cfg)
	if err != nil {
		return nil, err
	}
	authority, err := newAuthority(cfg.TLS)
	if err != nil {
		return nil, err
	}
	c := &Child{
		binary: cfg.Binary, private: private, authority: authority, force: cfg.ForceNewCluster,
		flags: slices.Concat(flags, listenerFlags, []string{"--data-dir=" + private}), environ: childEnviron(cfg.Environ),
		stopTimeout: cfg.StopTimeout, logger: cfg.Logger, relay: cfg.Relay,
		timing: timing{steady: 5 * time.Second, firstPause: 100 * time.Millisecond, longestPause: 5 * time.Second, predecessor: 10 * time.Second},
	}
	c.state.Store(&state{problem: errNotRunning})
	return c, nil
}

// Version returns etcd's version, such as 3.6.17.
func (c *Child) Version() string { return c.binary.Version }

// Problem returns nil while the process runs, and otherwise why it does not.
func (c *Child) Problem() error { return c.state.Load().problem }

// Dismiss makes the end of Run kill etcd. When every member stops at once, the leader would
// otherwise wait for seconds to hand over to one of them.
func (c *Child) Dismiss() { c.unneeded.Store(true) }

// Run starts etcd, and again whenever it ends. When ctx ends it stops etcd, and returns nil.
// etcd waits for open streams before it hands over its leadership, so close them first.
//
// Run returns [ErrRemoved] if etcd leaves its cluster. If etcd fails at its first start, or
// keeps failing, Run asks mustRun, and returns the failure only if that says so.
func (c *Child) Run(ctx context.Context, mustRun func() bool) error {
	pauses := wake.Backoff(c.timing.firstPause, c.timing.longestPause)
	for first, failures := true, 0; ; first = false {
		ended, lasted := c.runOnce(ctx)
		switch {
		case ctx.Err() != nil:
			if ended.signal == syscall.SIGKILL && !c.unneeded.Load() {
				c.logger.Warn("etcd did not stop in time, and was killed", "timeout", c.stopTimeout)
			}
			c.state.Store(&state{problem: errNotRunning})
			return nil
		case ended.removed:
			c.state.Store(&state{problem: ErrRemoved})
			return ErrRemoved
		}
		c.state.Store(&state{problem: ended.err})

		if lasted >= c.timing.steady {
			first, failures = false, 0
			pauses.Reset()
		}
		failures++
		if (first && ended.signal == 0 || failures >= maxQuickFailures) && mustRun() {
			return fmt.Errorf("the etcd that this member replaces cannot run: %w", ended.err)
		}
		var pause time.Duration
		if failures > 1 {
			pause = pauses.NextBackOff()
		}
		if ended.signal == syscall.SIGTERM { // systemd signals every process of a unit, so the member may be stopping too
			pause = max(pause, 10*c.timing.firstPause)
		}
		c.logger.Warn("etcd will be started again", "error", ended.err, "after", pause)
		if wake.Sleep(ctx, pause) != nil {
			return nil //nolint:nilerr // the end of ctx is no failure
		}
	}
}

// runOnce gives each process a new run directory, in case the last one was damaged or cleaned away.
func (c *Child) runOnce(ctx context.Context) (ended exit, lasted time.Duration) {
	dir, err := openRunDir(ctx, c.private, c.authority, c.timing.predecessor)
	if err != nil {
		return exit{err: fmt.Errorf("cannot start etcd: %w", err)}, 0
	}
	flags := c.flags
	if c.force {
		flags, c.force = append(slices.Clip(flags), "--force-new-cluster=true"), false
	}
	began := time.Now()
	ended = c.runProcess(ctx, dir, flags)
	if err := dir.close(); err != nil {
		c.logger.Warn("could not remove etcd's sockets", "error", err)
	}
	return ended, time.Since(began)
}
