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

// services are the ways to the gRPC services, which are built once.
type services struct {
	// newServer is called by the client port and by the JSON gateway, which each own a server.
	newServer func() *grpc.Server
	direct    *api.Direct
	// forGateway is nil while calls are traced, which only a server does.
	forGateway gateway.Direct
	checks     callerChecks
}

// callerChecks refuse an operator's call while auth is on.
type callerChecks struct{ status, root, confirmRoot func(context.Context) error }

func newAdmin(env *environment, r *replica, bg *background, check callerChecks) forward.Admin {
	a := forward.Admin{Agent: bg.mover, State: r.state, RequireRoot: check.root, ConfirmRoot: check.confirmRoot}
	a.Service = control.New(control.Config{
		Self: r.stamp.MemberID, Catalogue: env.release.Catalogue(), Members: r.state.Members, Alarms: r.state.Alarms, Move: r.state.Move,
		Proposer: r.proposer, Reports: bg.reports, Position: r.machine.Position, Barrier: r.barrier.Wait, RequireRoot: check.confirmRoot, Header: r.headers.Now,
		AdmitToStatus: check.status, AuthEnabled: r.state.Auth.Enabled, Follows: len(env.cfg.Follow.URLs) > 0,
	})
	a.Reader = newPastReader(r, bg, check)
	if env.inside != nil {
		a.DescribeNodes = env.inside.node.Describe
	}
	return a
}

func newServices(draining context.Context, env *environment, r *replica, bg *background) services {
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
	checks := callerChecks{status: users.AdmitToStatus, root: r.guard.RequireRoot, confirmRoot: r.guard.ConfirmRoot}
	operator := newAdmin(env, r, bg, checks)
	env.metrics.Registerer().MustRegister(operator.Service)
	maintenance := &api.Maintenance{
		Release: env.release, State: r.state, Machine: r.machine, Dir: r.dir, Node: r.node, Proposer: limited, Barrier: r.barrier.Wait,
		Guard: r.guard, Control: operator.Service, Headers: r.headers, QuotaBytes: cfg.QuotaBytes, Timeout: env.requestTimeout(),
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
		admin.Register(server, operator)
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
	direct := &api.Direct{Transport: env.transport(), Unary: unary, Stream: stream, Sent: sent, Received: received}
	register(direct)
	if env.tracing != nil {
		return services{newServer: newServer, direct: direct, checks: checks}
	}
	return services{newServer, direct, direct, checks}
}
