package member

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/limit"
	"github.com/rungkv/rung/modules/server/internal/base/logging"
	"github.com/rungkv/rung/modules/server/internal/base/metrics"
	"github.com/rungkv/rung/modules/server/internal/front/clientport"
	"github.com/rungkv/rung/modules/server/internal/front/concurrency"
	"github.com/rungkv/rung/modules/server/internal/front/gateway"
	"github.com/rungkv/rung/modules/server/internal/front/health"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// maxMetricsConnections is apart from the limit of the client port, so that a member
// whose clients have filled that can still be watched.
const maxMetricsConnections = 256

// front is what clients reach.
type front struct {
	phase    atomic.Int32
	probes   *health.Metrics
	services services
	// draining ends the calls that would never finish by themselves.
	draining   context.Context
	endStreams context.CancelFunc

	// port is nil until the front listens.
	port       *clientport.Port
	gateway    *gateway.Gateway
	collectors []prometheus.Collector
	closing    sync.Once
}

func newFront(draining context.Context, env *environment, r *replica, bg *background) *front {
	f := &front{probes: health.NewMetrics(env.metrics.Registerer()), services: newServices(draining, env, r, bg), draining: draining}
	trackMetrics(env, r)
	return f
}

// startFront answers HTTP at once. gRPC clients wait for admit.
func startFront(env *environment, r *replica, bg *background) (*front, error) {
	draining, endStreams := context.WithCancel(context.Background())
	f := newFront(draining, env, r, bg)
	f.endStreams = endStreams
	err := f.listen(env, f.httpRoutes(env, r, bg), f.monitoringRoutes(env, r, bg))
	env.metrics.Registerer().MustRegister(f.collectors...)
	return f, err
}

// listen adds the JSON gateway to routes.
func (f *front) listen(env *environment, routes *http.ServeMux, monitoring http.Handler) (err error) {
	if len(env.cfg.ListenMetricsURLs) > 0 {
		connections := limit.New("metrics_connections", maxMetricsConnections)
		f.collectors = append(f.collectors, connections)
		port, err := clientport.Listen(clientport.Options{
			HTTPURLs: env.cfg.ListenMetricsURLs, Sockets: env.sockets, Host: env.host, TLS: env.clientTLS, Logger: env.logger,
			Handler:     gateway.Access{Origins: env.cfg.CORS}.Guard(monitoring),
			Connections: connections,
		})
		if err != nil {
			return err
		}
		env.onStop(func() error { drain(port, 0); return nil })
	}
	if err := f.addGateway(env, routes); err != nil {
		return err
	}
	connections := clientport.NewConnectionLimit()
	f.collectors = append(f.collectors, connections)
	f.port, err = clientport.Listen(clientport.Options{
		URLs: env.cfg.ListenClientURLs, HTTPURLs: env.cfg.ListenClientHTTPURLs, Sockets: env.sockets, Host: env.host, TLS: env.clientTLS, Logger: env.logger,
		Handler:     gateway.Access{Origins: env.cfg.CORS, Hosts: env.cfg.HostWhitelist}.Guard(routes),
		Connections: connections,
	})
	return err
}

func (f *front) monitoringRoutes(env *environment, r *replica, bg *background) *http.ServeMux {
	routes := http.NewServeMux()
	env.metrics.Register(routes)
	health.Probes{
		Phase:     func() health.Phase { return health.Phase(f.phase.Load()) },
		HasLeader: r.hasLeader,
		IsLearner: r.isLearner,
		Alarms: func() (raised []pb.AlarmType) {
			for _, a := range r.state.Alarms.All() {
				raised = append(raised, a.Type)
			}
			if bg.checker.Suspect() {
				raised = append(raised, pb.AlarmType_CORRUPT)
			}
			return raised
		},
		SerializableRead: func(ctx context.Context) error {
			_, err := r.state.Keys.Range(ctx, &pb.RangeRequest{Key: []byte{0}, KeysOnly: true})
			return err
		},
		LinearizableRead: quorumCheck(r, bg),
		ClientTLS:        env.clientTLS.Check,
		PeerTLS:          env.peerTLS.Check,
		Metrics:          f.probes,
	}.Register(routes)
	return routes
}

// quorumCheck is the probes' linearizable read. With --follow it has to be the one
// that clients make, which may depend on the source.
func quorumCheck(r *replica, bg *background) func(context.Context) error {
	if bg.path.ready != nil {
		return bg.path.ready
	}
	quorum := &health.Quorum{
		Confirm: r.barrier.Confirm, Applied: r.machine.WaitApplied, ApplyProgress: r.machine.RowsWritten,
		Committed: func() consensus.Index { return r.node.Status().Commit },
	}
	return func(ctx context.Context) error {
		heard := r.network.Heard()
		if err := quorum.Check(ctx); err != nil || r.isLeader() {
			return err
		}
		// A follower that can call the leader, but cannot be called, reads well only until
		// the next write.
		select {
		case <-heard:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (f *front) httpRoutes(env *environment, r *replica, bg *background) *http.ServeMux {
	routes := f.monitoringRoutes(env, r, bg)
	routes.Handle("/version", versionHandler(env, r))
	metrics.RegisterVariables(routes)
	if env.cfg.EnablePprof {
		metrics.RegisterProfiles(routes)
	}
	if env.release.Has(release.LocalLogRoute) {
		routes.Handle(logging.LevelRoute, r.guard.RootOnly(env.log.LevelHandler()))
	}
	return routes
}

func (f *front) addGateway(env *environment, routes *http.ServeMux) (err error) {
	if !env.cfg.EnableGateway {
		return nil
	}
	f.gateway, err = gateway.New(gateway.Options{
		MaxRequestBytes: env.cfg.MaxRequestBytes,
		V3Beta:          env.release.Has(release.GatewayV3Beta),
		Routes:          []gateway.Routes{concurrency.RegisterGateway},
	})
	if err != nil {
		return err
	}
	f.gateway.Register(routes)
	f.collectors = append(f.collectors, f.gateway.Collectors()...)
	env.onStop(f.gateway.Close)
	return nil
}

func (f *front) admit() {
	if f.port != nil {
		f.port.Admit(f.services.newServer)
	}
	if f.gateway != nil {
		f.gateway.Admit(f.services.newServer(), f.services.forGateway)
	}
	f.phase.Store(int32(health.Serving))
}

// close turns clients away, and gives their calls some time to finish. Streams
// end just after GOAWAY is sent, so that their clients reconnect elsewhere. Only the first call counts.
func (f *front) close(grace time.Duration) {
	const goAwayLead = 10 * time.Millisecond
	f.closing.Do(func() {
		f.phase.Store(int32(health.Draining))
		defer f.endStreams()
		defer time.AfterFunc(goAwayLead, f.endStreams).Stop()
		drain(f.port, grace)
	})
}

func drain(port *clientport.Port, grace time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	_ = port.Drain(ctx) // only says that the time ran out
}

func versionHandler(env *environment, r *replica) http.Handler {
	return health.VersionHandler(func() health.Versions {
		return health.Versions{
			Server:  env.release.Reported().String(),
			Cluster: r.state.Members.ClusterVersion().String(),
			Storage: r.dir.StorageVersion().String(),
		}
	})
}
