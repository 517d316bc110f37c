package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/engines"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/base/listen"
	"github.com/rungkv/rung/modules/server/internal/base/logging"
	"github.com/rungkv/rung/modules/server/internal/config"
	"github.com/rungkv/rung/modules/server/internal/member"
	"github.com/rungkv/rung/modules/server/internal/offline"
)

const usage = `Usage:
  rung [flags]                 run a member
  rung migrate [flags]         change a stopped member's storage version or backend
  rung inspect [flags]         describe a data directory
  rung snapshot save FILE      make a backup from a data directory
  rung snapshot status FILE    verify a backup
  rung snapshot restore FILE   make a data directory from a backup
  rung snapshot restore URL    or from a continuous backup, at any revision or time
  rung backup keygen FILE      make a key for the continuous backup
  rung backup list URL         show what a continuous backup can restore
  rung backup verify URL       check every file of a continuous backup

`

// Command is one run of the rung command: a member, or a subcommand such as
// "snapshot restore". It may gain fields, so write its literals with field names.
type Command struct {
	Engines Engines
	// Release is as in [Config].
	Release version.Version
	// Args leave out the program's name. Env holds NAME=value pairs.
	Args, Env []string
	// Stdout and Stderr also take the log's outputs of those names. Nil discards.
	Stdout, Stderr io.Writer
	// Host is as in [Config].
	Host host.Host
}

// Run carries out the command, and returns its exit status: 0, 1 for a failure, or 2
// for a fault in the command line. Ending ctx is like SIGTERM. Run changes no state of
// the process, and has none among its metrics, so many commands can run at once.
func (c Command) Run(ctx context.Context) (status int) { return c.run(ctx, sharedProcess{}) }

// OnFailpoint makes every member and subcommand in the process call reached at each
// named step at which a test may want to stop it, on the goroutine that gets there.
func OnFailpoint(reached func(step string)) {
	if reached == nil {
		failpoint.OnReach(nil)
		return
	}
	failpoint.OnReach(func(step failpoint.Name) { reached(string(step)) })
}

// process is the state that a member may use only if it has a process to itself.
type process interface {
	sockets() (listen.Inherited, error)
	logTo(*slog.Logger)
	ready(*slog.Logger)
}

type sharedProcess struct{}

func (sharedProcess) sockets() (listen.Inherited, error) { return nil, nil }
func (sharedProcess) logTo(*slog.Logger)                 {}
func (sharedProcess) ready(*slog.Logger)                 {}

func (c Command) run(ctx context.Context, in process) int {
	c.Stdout, c.Stderr = cmp.Or(c.Stdout, io.Discard), cmp.Or(c.Stderr, io.Discard)
	build, err := newBuild(c.Engines, c.Release, c.Host)
	if err == nil && len(c.Args) > 0 && offline.Handles(c.Args[0]) {
		return offline.Run(ctx, c.Args, offline.Env{
			Stdout: c.Stdout, Stderr: c.Stderr, Release: build.Release, Engines: build.Engines, Host: c.Host, Environ: c.Env,
		})
	}
	if err == nil {
		err = c.invoke(ctx, build, in)
	}
	if err == nil {
		return 0
	}
	_, _ = fmt.Fprintln(c.Stderr, "rung:", err) // the status says that it failed
	if errors.Is(err, config.ErrUsage) {
		return 2
	}
	return 1
}

func (c Command) invoke(ctx context.Context, build member.Build, in process) error {
	invocation, err := config.Load(c.Args, c.Env, build.Release.Has)
	if err != nil {
		return err
	}
	build.Environ = c.Env
	invocation.Config.Log.Stdout, invocation.Config.Log.Stderr = c.Stdout, c.Stderr
	switch invocation.Action {
	case config.ShowHelp:
		_, err = fmt.Fprint(c.Stdout, usage, config.Help(build.Release.Has))
	case config.ShowVersion:
		_, err = fmt.Fprint(c.Stdout, describe(build))
	case config.Check:
		if err = check(&invocation, build); err == nil {
			_, err = fmt.Fprint(c.Stdout, invocation.Settings, "# The configuration is valid.\n")
		}
	default:
		err = serve(ctx, &invocation, build, in)
	}
	return err
}

// describe has every line of `etcd --version`, which scripts parse.
func describe(build member.Build) string {
	return fmt.Sprintf("rung Version: %s\nGit SHA: %s\nGo Version: %s\nGo OS/Arch: %s/%s\n",
		build.Release.Reported(), build.Release.Commit(), runtime.Version(), runtime.GOOS, runtime.GOARCH) +
		fmt.Sprintf("Cluster versions: %s\nBackends: %s\nConsensus modules: %s\netcd Version: %s\n",
			build.Release.Range(), engines.Names(build.Engines.Backends), engines.Names(build.Engines.Consensus), build.Release.Reported())
}

func check(invocation *config.Invocation, build member.Build) error {
	invocation.Config.Log.Outputs = nil // a check creates no file
	log, err := openLog(invocation)
	if err != nil {
		return err
	}
	return errors.Join(member.Check(&invocation.Config, build, log), log.Close())
}

func serve(ctx context.Context, invocation *config.Invocation, build member.Build, in process) (err error) {
	if build.Sockets, err = in.sockets(); err != nil {
		return err
	}
	build.SharesProcess = in == sharedProcess{}
	log, err := openLog(invocation)
	if err != nil {
		return err
	}
	in.logTo(log.Logger())
	err = member.Run(ctx, &invocation.Config, build, log, func() { in.ready(log.Logger()) })
	if err != nil {
		log.Logger().Log(ctx, logging.LevelFatal, "stopped", "error", err)
	} else {
		log.Logger().Info("stopped")
	}
	return errors.Join(err, log.Close())
}
