package server

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/rungkv/rung/modules/server/internal/base/listen"
	"github.com/rungkv/rung/modules/server/internal/base/logging"
)

// Main runs the rung command with the process's arguments, environment and
// signals, and exits.
func Main(linked Engines) {
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restore) // a second signal kills
	command := Command{Engines: linked, Args: os.Args[1:], Env: os.Environ(), Stdout: os.Stdout, Stderr: os.Stderr}
	os.Exit(command.run(ctx, ownProcess{}))
}

// ownProcess is a process that runs nothing but its member.
type ownProcess struct{}

func (ownProcess) sockets() (listen.Inherited, error) { return listen.FromSystemd() }

func (ownProcess) logTo(logger *slog.Logger) { logging.QuietGRPC(logger) }

func (ownProcess) ready(logger *slog.Logger) {
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		logger.Warn("could not tell systemd that the member is ready", "error", err)
	}
}
