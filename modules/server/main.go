package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/engines"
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

`

// Main runs the rung command with the process's arguments, environment and
// signals, and exits.
func Main(linked Engines) {
	err := command(linked, os.Args[1:])
	if err == nil {
		os.Exit(0)
	}
	fmt.Fprintln(os.Stderr, "rung:", err)
	if errors.Is(err, config.ErrUsage) {
		os.Exit(2)
	}
	os.Exit(1)
}

func command(linked Engines, args []string) error {
	build, err := newBuild(linked, version.Version{})
	if err != nil {
		return err
	}
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer restore()
	context.AfterFunc(ctx, restore) // a second signal kills

	if len(args) > 0 && offline.Handles(args[0]) {
		os.Exit(offline.Run(ctx, args, offline.Env{
			Stdout: os.Stdout, Stderr: os.Stderr, Release: build.Release, Engines: build.Engines,
		}))
	}

	invocation, err := config.Load(args, os.Environ(), build.Release.Has)
	switch {
	case err != nil:
		return err
	case invocation.Action == config.ShowHelp:
		fmt.Print(usage, config.Help(build.Release.Has))
		return nil
	case invocation.Action == config.ShowVersion:
		printVersion(build)
		return nil
	case invocation.Action == config.Check:
		return check(&invocation, build)
	}
	return serve(ctx, &invocation, build)
}

// printVersion has every line of etcd's output, which scripts parse.
func printVersion(build member.Build) {
	fmt.Printf("rung Version: %s\nGit SHA: %s\nGo Version: %s\nGo OS/Arch: %s/%s\n",
		build.Release.Reported(), build.Release.Commit(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	fmt.Printf("Cluster versions: %s\nBackends: %s\nConsensus modules: %s\n",
		build.Release.Range(), engines.Names(build.Engines.Backends), engines.Names(build.Engines.Consensus))
	fmt.Printf("etcd Version: %s\n", build.Release.Reported())
}

func check(invocation *config.Invocation, build member.Build) error {
	invocation.Config.Log.Outputs = nil // a check creates no file
	log, err := openLog(invocation)
	if err != nil {
		return err
	}
	if err := errors.Join(member.Check(&invocation.Config, build, log), log.Close()); err != nil {
		return err
	}
	fmt.Print(invocation.Settings, "# The configuration is valid.\n")
	return nil
}

func serve(ctx context.Context, invocation *config.Invocation, build member.Build) (err error) {
	if build.Sockets, err = listen.FromSystemd(); err != nil {
		return err
	}
	log, err := openLog(invocation)
	if err != nil {
		return err
	}
	logging.QuietGRPC(log.Logger())
	err = member.Run(ctx, &invocation.Config, build, log, func() {
		if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
			log.Logger().Warn("could not tell systemd that the member is ready", "error", err)
		}
	})
	if err != nil {
		log.Logger().Log(ctx, logging.LevelFatal, "stopped", "error", err)
	} else {
		log.Logger().Info("stopped")
	}
	return errors.Join(err, log.Close())
}
