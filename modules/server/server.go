// Package server is a Rung member: a replicated key-value store that serves
// etcd's v3 API.
//
// It links no engine. A program passes the plug-ins that it wants to [Main],
// which is the whole rung command, or to [Start], which runs a member inside
// the program:
//
//	member, err := server.Start(ctx, server.Config{
//		Engines: server.Engines{
//			Backends:  []backend.Driver{pebble.Driver{}},
//			Consensus: []consensus.Driver{etcdraft.Driver{}},
//		},
//		Flags: []string{"--data-dir=data"},
//	})
//
// The runnable form of this needs engines, so it is in cmd/rung/example_test.go.
// [Config] and [Engines] may gain fields: write their literals with field names.
package server

import (
	"context"
	"errors"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/engines"
	"github.com/rungkv/rung/modules/server/internal/base/logging"
	"github.com/rungkv/rung/modules/server/internal/config"
	"github.com/rungkv/rung/modules/server/internal/member"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// Engines are the plug-ins from which --backend and --consensus choose. A new
// data directory gets pebble and etcdraft if they are present, and otherwise the
// first of each list.
type Engines struct {
	Backends  []backend.Driver
	Consensus []consensus.Driver
}

// Config describes a member to [Start].
type Config struct {
	Engines Engines
	// Flags are those of the rung command, such as "--name=a". The environment
	// is not read.
	Flags []string
	// Release is the release to run as, such as 3.6.0: the member then behaves
	// as that release's binary does. Zero means the newest that the program has.
	Release version.Version
	// Host gives the member its network, files and wall clock. Zero is the real machine.
	Host host.Host
}

// Server is a running member.
type Server struct {
	stop context.CancelFunc
	done chan struct{}
	err  error
}

// Start returns once the member admits clients: when it has caught up with its
// cluster, or has waited some seconds in vain for a leader. ctx bounds only the
// start.
func Start(ctx context.Context, cfg Config) (*Server, error) {
	build, err := newBuild(cfg.Engines, cfg.Release, cfg.Host)
	if err != nil {
		return nil, err
	}
	invocation, err := config.Load(cfg.Flags, nil, build.Release.Has)
	if err != nil {
		return nil, err
	}
	if invocation.Action != config.Serve {
		return nil, errors.New("--help, --version and --check-config do not start a member")
	}
	log, err := openLog(&invocation)
	if err != nil {
		return nil, err
	}

	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	s, ready := &Server{stop: stop, done: make(chan struct{})}, make(chan struct{})
	go func() {
		defer close(s.done)
		s.err = errors.Join(member.Run(running, &invocation.Config, build, log, func() { close(ready) }), log.Close())
	}()
	select {
	case <-ready:
		return s, nil
	case <-s.done:
		return nil, errors.Join(errors.New("the member stopped before it was ready"), s.Stop())
	case <-ctx.Done():
		return nil, errors.Join(ctx.Err(), s.Stop())
	}
}

// Done is closed once the member has stopped, which it also does by itself if
// it fails or is removed from its cluster.
func (s *Server) Done() <-chan struct{} { return s.done }

// Stop hands over the leadership, finishes the calls in progress and closes the
// data directory. It returns what went wrong during the member's life, and may
// be called again.
func (s *Server) Stop() error {
	s.stop()
	<-s.done
	return s.err
}

// newBuild is the one place that reads the link-time stamp.
func newBuild(linked Engines, as version.Version, on host.Host) (build member.Build, err error) {
	build.Release, build.Host = release.Stamped(), on
	if !as.IsZero() {
		if build.Release, err = build.Release.As(as); err != nil {
			return build, err
		}
	}
	set, err := engines.New(linked.Backends, linked.Consensus)
	build.Engines = set.On(on.Files)
	return build, err
}

func openLog(invocation *config.Invocation) (*logging.Log, error) {
	log, err := logging.Open(invocation.Config.Log)
	if err != nil {
		return nil, err
	}
	for _, warning := range invocation.Warnings {
		log.Logger().Warn(warning)
	}
	return log, nil
}
