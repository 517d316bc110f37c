package member

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	grpchealth "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/front/api"
	"github.com/rungkv/rung/modules/server/internal/front/clientport"
	"github.com/rungkv/rung/modules/server/internal/front/concurrency"
	"github.com/rungkv/rung/modules/server/internal/front/control"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/roster"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
)

// grpcServers builds the services once, and returns a maker of servers for
// them. The client port and the JSON gateway each own a server.
func grpcServers(draining context.Context, env *environment, r *replica, d *duties) func() *grpc.Server {
	cfg, self := env.cfg, r.stamp.MemberID
	limited := &api.Limits{
		Self: self, Proposer: r.proposer, Alarms: r.state.Alarms, Used: r.state.Keys.LogicalBytes,
		MaxRequestBytes: cfg.MaxRequestBytes, QuotaBytes: cfg.QuotaBytes, Logger: env.logger,
	}
	kv := &api.KV{
		State: r.state, Proposer: limited, Barrier: r.barrier.Wait, Guard: r.guard, Headers: r.headers, MaxTxnOps: cfg.MaxTxnOps,
	}
	leases := lease.NewService(lease.ServiceConfig{
		Keeper: d.leases, Proposer: limited, MinTTL: lease.MinTTL(cfg.HeartbeatInterval, cfg.ElectionTimeout),
		Keys: r.state.Keys.LeaseKeys, RequireUser: r.guard.RequireUser, Permissions: r.state.Auth, Header: r.headers.Now,
	})
	users := auth.NewService(auth.ServiceConfig{
		Guard: r.guard, BcryptCost: cfg.BcryptCost, Enabled: r.state.Members.Enabled, Header: r.headers.Now,
	})
	members := roster.NewService(roster.ServiceConfig{
		Members: r.state.Members, Proposer: r.proposer, Peers: d.reports, Position: r.machine.Position,
		Barrier: r.barrier.Wait, RequireRoot: r.guard.RequireRoot, Header: r.headers.Now,
		MaxLearners: cfg.MaxLearners, Strict: cfg.StrictReconfigCheck,
	})
	versions := control.New(control.Config{
		Self: self, Catalogue: release.Catalogue(), Members: r.state.Members, Proposer: r.proposer, Reports: d.reports,
		Position: r.machine.Position, Barrier: r.barrier.Wait, RequireRoot: r.guard.RequireRoot, Header: r.headers.Now,
	})
	env.metrics.Registerer().MustRegister(versions)
	maintenance := &api.Maintenance{
		State: r.state, Machine: r.machine, Dir: r.dir, Node: r.node, Proposer: r.proposer, Barrier: r.barrier.Wait,
		Guard: r.guard, Control: versions, Headers: r.headers, QuotaBytes: cfg.QuotaBytes, Timeout: env.requestTimeout(),
	}
	admission := &api.Admission{Leadership: &r.leadership, Election: cfg.ElectionTimeout, IsLearner: r.isLearner, Draining: draining}

	return func() *grpc.Server {
		server := grpc.NewServer(append(api.ServerOptions(cfg),
			clientport.Credentials(),
			grpc.ChainUnaryInterceptor(env.metrics.UnaryInterceptor, admission.Unary),
			grpc.ChainStreamInterceptor(env.metrics.StreamInterceptor, admission.Stream),
		)...)
		pb.RegisterKVServer(server, kv)
		pb.RegisterWatchServer(server, r.watches)
		pb.RegisterLeaseServer(server, leases)
		pb.RegisterAuthServer(server, users)
		pb.RegisterClusterServer(server, members)
		pb.RegisterMaintenanceServer(server, maintenance)
		admin.Register(server, versions)
		concurrency.NewService(kv, leases, r.watches.Await).Register(server)
		healthpb.RegisterHealthServer(server, grpchealth.NewServer())
		return server
	}
}
