package member

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/engines"
	"github.com/rungkv/rung/modules/server/internal/base/listen"
	"github.com/rungkv/rung/modules/server/internal/base/logging"
	"github.com/rungkv/rung/modules/server/internal/base/metrics"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/base/tracing"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/config"
	"github.com/rungkv/rung/modules/server/internal/front/api"
	"github.com/rungkv/rung/modules/server/internal/front/authservice"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// environment is what every stage is built with: the settings, and the list of
// what has been started.
type environment struct {
	cfg     *config.Config
	release release.Binary
	engines engines.Set
	host    host.Host
	sockets listen.Inherited
	environ []string
	log     *logging.Log
	logger  *slog.Logger
	metrics *metrics.Metrics
	// tracing is what a gRPC server needs in order to trace its calls, if it is to.
	tracing []grpc.ServerOption

	clientTLS, peerTLS, followTLS *tlsconfig.Source
	tokens                        authservice.Tokens
	// badFollow is why the --follow files cannot be used. That is no fault once the move is
	// over.
	badFollow error
	// backup has no store without --backup-to.
	backup timeline.Backup

	// sharesProcess is as in [Build].
	sharesProcess bool
	// inside is nil unless the member is the copy in a [replacement].
	inside *inside

	// fail ends alive, and makes the member stop. Only the first reason counts.
	alive context.Context
	fail  context.CancelCauseFunc
	stops []func() error
}

// requestTimeout outlasts an election, as in etcd.
func (e *environment) requestTimeout() time.Duration {
	return 5*time.Second + 2*e.cfg.ElectionTimeout
}

func (e *environment) transport() api.Transport {
	return api.Transport{
		MaxRequestBytes: e.cfg.MaxRequestBytes, MaxConcurrentStreams: e.cfg.MaxConcurrentStreams,
		KeepaliveMinTime: e.cfg.Keepalive.MinTime, KeepaliveInterval: e.cfg.Keepalive.Interval, KeepaliveTimeout: e.cfg.Keepalive.Timeout,
	}
}

func (e *environment) peerDialer() peer.Dialer { return peer.Dialer{Host: e.host, TLS: e.peerTLS} }

// onStop registers the undoing of what was just started.
func (e *environment) onStop(stop func() error) { e.stops = append(e.stops, stop) }

// run starts a task, which is cancelled and awaited in its turn, or earlier by stop.
func (e *environment) run(task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		task(ctx)
	}()
	stop = func() { cancel(); <-done }
	e.onStop(func() error { stop(); return nil })
	return stop
}

// live runs serve until ctx ends or something fails, and then stops all that it has started.
func (e *environment) live(ctx context.Context, serve func(running context.Context) error) error {
	e.alive, e.fail = context.WithCancelCause(context.Background())
	defer e.fail(nil)
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.alive, cancel)()

	err := serve(running)
	if running.Err() != nil || e.alive.Err() != nil {
		err = context.Cause(e.alive)
	}
	if errors.Is(err, peer.ErrRemoved) {
		e.logger.Warn("the member has been permanently removed from the cluster, and stops; its data directory can be deleted")
		err = nil
	}
	return errors.Join(err, e.stop())
}

func (e *environment) newMetrics(outer *metrics.Metrics) *metrics.Metrics {
	return metrics.New(metrics.Options{
		ServerVersion:   e.release.Reported().String(),
		Extensive:       e.cfg.ExtensiveMetrics,
		SharesProcess:   e.sharesProcess,
		SlowCall:        e.cfg.Warnings.UnaryRequest,
		Logger:          e.logger,
		Outer:           outer,
		DebuggingDBSize: e.release.Has(release.DebuggingDBSizeMetric),
	})
}

// stop undoes everything, the newest first.
func (e *environment) stop() (err error) {
	for _, stop := range slices.Backward(e.stops) {
		err = errors.Join(err, stop())
	}
	e.stops = nil
	return err
}

func (e *environment) startTracing() error {
	if !e.cfg.Tracing.Enabled {
		return nil
	}
	tracer, err := tracing.Start(e.cfg.Tracing, listen.DialOptions(e.host)...)
	if err != nil {
		return err
	}
	e.tracing = []grpc.ServerOption{tracer.ServerOption()}
	e.onStop(func() error {
		if err := tracer.Stop(); err != nil {
			e.logger.Warn("could not send the last spans", "error", err)
		}
		return nil
	})
	return nil
}

func newEnvironment(cfg *config.Config, build Build, log *logging.Log) (*environment, error) {
	env := &environment{cfg: cfg, release: build.Release, engines: build.Engines, host: build.Host, sockets: build.Sockets, environ: build.Environ, log: log, logger: log.Logger()}
	_, noBackend := env.engines.Backend(backend.Name(cfg.Backend))
	_, noModule := env.engines.Module(consensus.Name(cfg.Consensus))
	var badTLS, badTokens error
	env.clientTLS, env.peerTLS, badTLS = cfg.LoadTLS(env.host, env.logger)
	env.followTLS, env.badFollow = cfg.Follow.Load(env.host, env.logger)
	env.tokens, badTokens = authservice.ParseTokens(cfg.AuthToken, cfg.AuthTokenTTL)
	env.sharesProcess = build.SharesProcess
	env.metrics = env.newMetrics(nil)
	straySocket := env.sockets.Check(slices.Concat(cfg.ListenClientURLs, cfg.ListenClientHTTPURLs, cfg.ListenMetricsURLs))
	return env, errors.Join(straySocket, noBackend, noModule, badTLS, badTokens, env.openBackup())
}
