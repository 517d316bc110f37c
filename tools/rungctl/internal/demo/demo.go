// Package demo rolls a local cluster up and down under load, and checks that
// its clients noticed nothing.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/rollout"
)

// Options describe a demo.
type Options struct {
	// Releases holds the servers. The demo goes from the oldest to the newest
	// and back.
	Releases cluster.Binaries
	// MoveFrom, if set, is etcd. The demo then replaces it in place with the newest
	// release instead.
	MoveFrom cluster.Binary
	// Backend and Consensus are left to the server if empty.
	Backend, Consensus string
	// Out receives the progress, which is redrawn in place if Live is set.
	Out  io.Writer
	Live bool
}

const (
	// writesPerStage is how much traffic each release serves between rolls.
	writesPerStage = 400
	stepTimeout    = time.Minute

	loadDescription = "Loading them through etcd's Go client: puts, swaps, deletes, gets, watches and leases, with no retries"
)

// FindReleases returns the directory of servers that was built or installed
// with this program.
func FindReleases() (cluster.Binaries, error) {
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	if err != nil {
		return "", err
	}
	beside := filepath.Join(filepath.Dir(self), "releases")
	installed := filepath.Join(filepath.Dir(self), "..", "lib", "rung", "releases")
	for _, dir := range []cluster.Binaries{cluster.Binaries(beside), cluster.Binaries(installed)} {
		if len(dir.Releases()) > 0 {
			return dir, nil
		}
	}
	return "", fmt.Errorf("found no servers in %s or %s; run \"make releases\", or give --releases", beside, installed)
}

// Run performs the demo in a temporary directory, which it keeps on a failure.
func Run(ctx context.Context, options Options) error {
	releases := options.Releases.Releases()
	if len(releases) == 0 || len(releases) < 2 && options.MoveFrom == "" {
		return fmt.Errorf("the demo needs two releases in %s, such as 3.4/rung and 3.7/rung; run \"make releases\"", options.Releases)
	}
	dir, err := os.MkdirTemp("", "rung-demo-")
	if err != nil {
		return err
	}
	d := &demo{Options: options, oldest: releases[0], newest: releases[len(releases)-1]}
	if options.MoveFrom != "" {
		err = d.move(ctx, dir)
	} else {
		err = d.run(ctx, dir)
	}
	switch {
	case ctx.Err() != nil:
		return errors.Join(errors.New("the demo was interrupted"), os.RemoveAll(dir))
	case err != nil:
		return fmt.Errorf("%w\nthe members' logs are in %s", err, dir)
	default:
		return os.RemoveAll(dir)
	}
}

type demo struct {
	Options
	oldest, newest cluster.Release
	cluster        *cluster.Cluster
	load           *load.Load
	// etcdStops are the times in which an etcd was being stopped, which can fail a request.
	etcdStops []load.Span
}

func (d *demo) run(ctx context.Context, dir string) (err error) {
	binary, err := d.Releases.Release(d.oldest)
	if err != nil {
		return err
	}
	settings := cluster.Settings{Binary: binary, Backend: d.Backend, Consensus: d.Consensus}
	if d.cluster, err = cluster.New(cluster.Config{Dir: dir, Members: slices.Repeat([]cluster.Settings{settings}, 3)}); err != nil {
		return err
	}
	defer closeCluster(d.cluster, &err)

	if err := d.start(ctx); err != nil {
		return err
	}
	defer d.load.Close()
	for _, target := range []cluster.Release{d.newest, d.oldest} {
		if err := d.rollOut(ctx, target); err != nil {
			return err
		}
	}
	return d.verify(ctx)
}

func closeCluster(c *cluster.Cluster, err *error) {
	// Whatever a member's exit interrupted has reported it already.
	if closeErr := c.Close(); *err == nil {
		*err = closeErr
	}
}

func (d *demo) printf(format string, args ...any) { _, _ = fmt.Fprintf(d.Out, format+"\n", args...) }

func (d *demo) start(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	d.printf("== Starting three members on %s", d.oldest)
	if err := d.cluster.Start(ctx); err != nil {
		return err
	}
	if err := d.cluster.AwaitVersions(ctx, cluster.Settled(d.oldest)); err != nil {
		return err
	}
	client, err := d.cluster.Client(ctx)
	if err != nil {
		return err
	}
	status, err := admin.NewClient(client.ActiveConnection()).Status(ctx)
	if err != nil {
		return err
	}
	for _, m := range status.Members {
		d.printf("    %s  %s  %s  %s", m.Name, m.Backend, m.Consensus, strings.Join(m.ClientURLs, ","))
	}
	d.printf("%s", loadDescription)
	d.load, err = load.Start(ctx, load.Config{Client: d.cluster.ClientConfig(), Writers: 8})
	return err
}

func (d *demo) serve(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return d.load.AwaitWrites(ctx, writesPerStage)
}

func (d *demo) rollOut(ctx context.Context, target cluster.Release) error {
	if err := d.serve(ctx); err != nil {
		return err
	}
	to, err := rollout.ParseTarget(string(target))
	if err != nil {
		return err
	}
	d.printf("\n== Rolling to %s, after %d writes", target, d.load.Progress().Writes)
	return rollout.Run(ctx, d.cluster.ClientConfig(), rollout.Options{
		To:             to,
		Replace:        d.replace,
		BackupDir:      filepath.Join(d.cluster.Dir(), "backups"),
		Pause:          rollout.DefaultPause,
		MemberTimeout:  stepTimeout,
		RequestTimeout: stepTimeout,
		Out:            d.Out,
		Live:           d.Live,
	})
}

// replace stands in for the operator's command.
func (d *demo) replace(ctx context.Context, r rollout.Replacement) (err error) {
	m := d.cluster.Member(r.Member.Name)
	if m == nil {
		return fmt.Errorf("the demo did not start a member named %q", r.Member.Name)
	}
	if m.Binary, err = d.Releases.Release(cluster.Release(r.To)); err != nil {
		return err
	}
	if err := m.Stop(ctx); err != nil {
		return err
	}
	return m.Start()
}

func (d *demo) verify(ctx context.Context) error {
	if err := d.serve(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	d.printf("\n== Checking what the clients saw")
	history, err := d.load.Stop(ctx)
	if err != nil {
		return err
	}
	d.printf("%s", history.Summary())

	var failures []error
	report := func(claim string, err error) {
		verdict := "ok"
		if err != nil {
			verdict, failures = "FAILED", append(failures, err)
		}
		d.printf("    %-6s  %s", verdict, claim)
	}
	noFailure := "no request failed"
	if check.NoFailures(history) != nil && len(d.etcdStops) > 0 {
		noFailure += ", except while etcd itself was being stopped"
	}
	report(noFailure, check.NoFailuresOutside(history, d.etcdStops))
	report("every acknowledged write is present, and none was applied twice", check.Writes(history))
	report("watches lost, repeated and reordered nothing", check.Watches(history))
	report("no lease expired", check.Leases(history))
	report("the history is linearizable", check.Linearizable(history))
	report("all members agree", check.Agreement(ctx, d.cluster))
	return errors.Join(failures...)
}
