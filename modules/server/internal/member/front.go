package member

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/server/internal/base/logging"
	"github.com/rungkv/rung/modules/server/internal/base/metrics"
	"github.com/rungkv/rung/modules/server/internal/front/clientport"
	"github.com/rungkv/rung/modules/server/internal/front/concurrency"
	"github.com/rungkv/rung/modules/server/internal/front/gateway"
	"github.com/rungkv/rung/modules/server/internal/front/health"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// front is what clients reach.
type front struct {
	phase     atomic.Int32
	port      *clientport.Port
	gateway   *gateway.Gateway
	newServer func() *grpc.Server
	// endStreams ends the calls that would never finish by themselves.
	endStreams context.CancelFunc
}

// startFront answers HTTP at once. gRPC clients wait for admit.
func startFront(env *environment, r *replica, d *duties) (*front, error) {
	f := new(front)
	draining, endStreams := context.WithCancel(context.Background())
	f.endStreams, f.newServer = endStreams, grpcServers(draining, env, r, d)
	trackMetrics(env, r)

	if len(env.cfg.ListenMetricsURLs) > 0 {
		port, err := clientport.Listen(clientport.Options{
			HTTPURLs: env.cfg.ListenMetricsURLs, TLS: env.clientTLS, Handler: f.monitoringRoutes(env, r), Logger: env.logger,
		})
		if err != nil {
			return nil, err
		}
		env.onStop(func() error { drain(port, 0); return nil })
	}

	routes, err := f.clientRoutes(env, r)
	if err != nil {
		return nil, err
	}
	f.port, err = clientport.Listen(clientport.Options{
		URLs: env.cfg.ListenClientURLs, HTTPURLs: env.cfg.ListenClientHTTPURLs, TLS: env.clientTLS, Logger: env.logger,
		Handler: gateway.Access{Origins: env.cfg.CORS, Hosts: env.cfg.HostWhitelist}.Guard(routes),
	})
	return f, err
}

func (f *front) monitoringRoutes(env *environment, r *replica) *http.ServeMux {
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
			return raised
		},
		SerializableRead: func(ctx context.Context) error {
			_, err := r.state.Keys.Range(ctx, &pb.RangeRequest{Key: []byte{0}, KeysOnly: true})
			return err
		},
		LinearizableRead: r.barrier.Wait,
	}.Register(routes)
	return routes
}

func (f *front) clientRoutes(env *environment, r *replica) (_ *http.ServeMux, err error) {
	routes := f.monitoringRoutes(env, r)
	routes.Handle("/version", versionHandler(r))
	if env.cfg.EnablePprof {
		metrics.RegisterProfiles(routes)
	}
	if release.Has(release.LocalLogRoute) {
		routes.Handle(logging.LevelRoute, env.log.LevelHandler())
	}
	if !env.cfg.EnableGateway {
		return routes, nil
	}
	f.gateway, err = gateway.New(gateway.Options{
		MaxRequestBytes: env.cfg.MaxRequestBytes,
		V3Beta:          release.Has(release.GatewayV3Beta),
		Routes:          []gateway.Routes{concurrency.RegisterGateway},
	})
	if err != nil {
		return nil, err
	}
	f.gateway.Register(routes)
	env.onStop(f.gateway.Close)
	return routes, nil
}

func (f *front) admit() {
	f.port.Admit(f.newServer())
	if f.gateway != nil {
		f.gateway.Admit(f.newServer())
	}
	f.phase.Store(int32(health.Serving))
}

// close turns clients away, and gives their calls some time to finish. Streams
// end just after GOAWAY is sent, so that their clients reconnect elsewhere.
func (f *front) close(grace time.Duration) {
	const goAwayLead = 10 * time.Millisecond
	f.phase.Store(int32(health.Draining))
	defer f.endStreams()
	defer time.AfterFunc(goAwayLead, f.endStreams).Stop()
	drain(f.port, grace)
}

func drain(port *clientport.Port, grace time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	_ = port.Drain(ctx) // only says that the time ran out
}

func versionHandler(r *replica) http.Handler {
	return health.VersionHandler(func() health.Versions {
		return health.Versions{
			Server:  release.Reported().String(),
			Cluster: r.state.Members.ClusterVersion().String(),
			Storage: r.dir.StorageVersion().String(),
		}
	})
}
