package member

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/logging"
	"github.com/rungkv/rung/modules/server/internal/base/metrics"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/config"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

// environment is what every layer is built with: the settings, and the list of
// what has been started.
type environment struct {
	cfg     *config.Config
	engines Engines
	log     *logging.Log
	logger  *slog.Logger
	metrics *metrics.Metrics

	clientTLS, peerTLS *tlsconfig.Source
	tokens             auth.Tokens

	// fail makes the member stop. Only the first reason counts.
	fail  context.CancelCauseFunc
	stops []func() error
}

// requestTimeout outlasts an election, as in etcd.
func (e *environment) requestTimeout() time.Duration {
	return 5*time.Second + 2*e.cfg.ElectionTimeout
}

// onStop registers the undoing of what was just started.
func (e *environment) onStop(stop func() error) { e.stops = append(e.stops, stop) }

// run starts a task, which is cancelled and awaited in its turn.
func (e *environment) run(task func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		task(ctx)
	}()
	e.onStop(func() error {
		cancel()
		<-done
		return nil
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

func newEnvironment(cfg *config.Config, engines Engines, log *logging.Log) (*environment, error) {
	env := &environment{cfg: cfg, engines: engines, log: log, logger: log.Logger()}
	_, noBackend := engines.Backend(backend.Name(cfg.Backend))
	_, noModule := engines.Module(consensus.Name(cfg.Consensus))
	var badTLS, badTokens error
	env.clientTLS, env.peerTLS, badTLS = cfg.LoadTLS(env.logger)
	env.tokens, badTokens = auth.ParseTokens(cfg.AuthToken, cfg.AuthTokenTTL)
	env.metrics = metrics.New(metrics.Options{
		ServerVersion:   release.Reported().String(),
		Extensive:       cfg.ExtensiveMetrics,
		DebuggingDBSize: release.Has(release.DebuggingDBSizeMetric),
	})
	return env, errors.Join(noBackend, noModule, badTLS, badTokens)
}
