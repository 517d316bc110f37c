package member

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	_ "google.golang.org/grpc/encoding/gzip" // for the clients that compress
	grpchealth "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/reconfig"
	"github.com/rungkv/rung/modules/server/internal/front/api"
	"github.com/rungkv/rung/modules/server/internal/front/authservice"
	"github.com/rungkv/rung/modules/server/internal/front/clientport"
	"github.com/rungkv/rung/modules/server/internal/front/concurrency"
	"github.com/rungkv/rung/modules/server/internal/front/control"
	"github.com/rungkv/rung/modules/server/internal/front/forward"
	"github.com/rungkv/rung/modules/server/internal/front/gateway"
	"github.com/rungkv/rung/modules/server/internal/front/leaseservice"
)

// grpcServers builds the services once, and returns a maker of servers for
// them. The client port and the JSON gateway each own a server. The gateway's way
// around its server is nil while calls are traced, which only a server does.
func grpcServers(draining context.Context, env *environment, r *replica, bg *background) (func() *grpc.Server, gateway.Direct) {
	cfg, self := env.cfg, r.stamp.MemberID
	limited := api.NewLimits(api.LimitsConfig{
		Self: self, Proposer: bg.path.proposer, State: r.state,
		MaxRequestBytes: cfg.MaxRequestBytes, QuotaBytes: cfg.QuotaBytes, Logger: env.logger,
	})
	kv := &api.KV{
		State: r.state, Proposer: limited, Barrier: bg.path.barrier.Wait, Guard: r.guard, Headers: r.headers, MaxTxnOps: cfg.MaxTxnOps,
		Sync: func() error { _, err := r.machine.Sync(); return err },
	}
	leases := leaseservice.New(leaseservice.Config{
		Keeper: bg.path.keeper, Proposer: limited, Barrier: bg.path.barrier, MinTTL: leaseservice.MinTTL(cfg.HeartbeatInterval, cfg.ElectionTimeout),
		Keys: r.state.Keys.LeaseKeys, RequireUser: r.guard.RequireUser, Permissions: r.state.Auth, Header: r.headers.Now,
	})
	users := authservice.New(authservice.Config{
		Guard: r.guard, Proposer: limited, BcryptCost: cfg.BcryptCost, Enabled: r.state.Members.Enabled, Header: r.headers.Now,
	})
	members := reconfig.NewService(reconfig.ServiceConfig{
		Self: self, Alive: env.alive, Members: r.state.Members, Proposer: r.proposer, Peers: bg.reports, Position: r.machine.Position,
		Barrier: r.barrier.Wait, RequireRoot: r.guard.ConfirmRoot, Header: r.headers.Now,
		MaxLearners: cfg.MaxLearners, Strict: cfg.StrictReconfigCheck,
		DroppedBy: r.network.DroppedBy,
		Steady: func(id consensus.ID) bool {
			return id == self || r.network.ConnectedFor(id) >= cfg.StrictReconfigInterval
		},
		AdmitList: func(ctx context.Context) (err error) {
			if cfg.MemberListAuth {
				_, err = r.guard.RequireUser(ctx)
			}
			return err
		},
	})
	env.metrics.Registerer().MustRegister(members.Collectors()...)
	versions := control.New(control.Config{
		Self: self, Catalogue: env.release.Catalogue(), Members: r.state.Members, Alarms: r.state.Alarms, Move: r.state.Move,
		Proposer: r.proposer, Reports: bg.reports, Position: r.machine.Position, Barrier: r.barrier.Wait, RequireRoot: r.guard.ConfirmRoot, Header: r.headers.Now,
		AdmitToStatus: users.AdmitToStatus, AuthEnabled: r.state.Auth.Enabled, Follows: len(env.cfg.Follow.URLs) > 0,
	})
	env.metrics.Registerer().MustRegister(versions)
	maintenance := &api.Maintenance{
		Release: env.release, State: r.state, Machine: r.machine, Dir: r.dir, Node: r.node, Proposer: limited, Barrier: r.barrier.Wait,
		Guard: r.guard, Control: versions, Headers: r.headers, QuotaBytes: cfg.QuotaBytes, Timeout: env.requestTimeout(),
		Backups: api.NewBackups(), Election: cfg.ElectionTimeout,
	}
	reads, corruption := api.NewReadLimits(), api.Corruption{Suspect: bg.checker.Suspect}
	env.metrics.Registerer().MustRegister(append(reads.Collectors(), maintenance.Backups.Sending, maintenance.Backups.Duration)...)
	admission := &api.Admission{Leadership: &r.leadership, Election: cfg.ElectionTimeout, IsLearner: r.isLearner, Capacity: api.NewCapacity(), Draining: draining}
	env.metrics.Registerer().MustRegister(append(admission.Capacity.Collectors(), users.Collectors()...)...)

	unary := append([]grpc.UnaryServerInterceptor{env.metrics.UnaryInterceptor, admission.Unary, corruption.Unary, reads.Unary}, bg.path.unary...)
	stream := append([]grpc.StreamServerInterceptor{env.metrics.StreamInterceptor, admission.Stream, corruption.Stream, reads.Stream}, bg.path.stream...)
	sent, received := env.metrics.ClientTraffic()
	register := func(server grpc.ServiceRegistrar) {
		pb.RegisterKVServer(server, kv)
		pb.RegisterWatchServer(server, r.watches)
		pb.RegisterLeaseServer(server, leases)
		pb.RegisterAuthServer(server, users)
		pb.RegisterClusterServer(server, members)
		pb.RegisterMaintenanceServer(server, maintenance)
		admin.Register(server, forward.Admin{Service: versions, Agent: bg.mover, State: r.state, RequireRoot: r.guard.RequireRoot, ConfirmRoot: r.guard.ConfirmRoot})
		concurrency.NewService(kv, leases, r.watches.Await, r.guard.WhilePermitted).Register(server)
		healthpb.RegisterHealthServer(server, grpchealth.NewServer())
	}
	newServer := func() *grpc.Server {
		server := grpc.NewServer(slices.Concat(env.transport().ServerOptions(), []grpc.ServerOption{
			clientport.CountingCredentials(sent, received), grpc.ChainUnaryInterceptor(unary...), grpc.ChainStreamInterceptor(stream...),
		}, env.tracing)...)
		register(server)
		return server
	}
	if env.tracing != nil {
		return newServer, nil
	}
	direct := &api.Direct{Transport: env.transport(), Unary: unary, Stream: stream, Sent: sent, Received: received}
	register(direct)
	return newServer, direct
}
