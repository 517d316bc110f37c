package api

import (
	"math"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/rungkv/rung/modules/server/internal/config"
)

const (
	// requestSlack lets a request somewhat above --max-request-bytes arrive, and
	// get etcd's error rather than gRPC's.
	requestSlack = 512 << 10

	// Fixed windows spare the ping that gRPC otherwise sends to size them.
	streamWindow     = 2 << 20
	connectionWindow = 16 << 20

	// workers keep their grown stacks from one call to the next. Further calls
	// get goroutines of their own.
	workers = 256
)

// MaxMessageBytes is the size of the largest message that the server reads.
func MaxMessageBytes(cfg *config.Config) int { return cfg.MaxRequestBytes + requestSlack }

// ServerOptions returns the options of a gRPC server for clients.
func ServerOptions(cfg *config.Config) []grpc.ServerOption {
	options := []grpc.ServerOption{
		grpc.ForceServerCodecV2(newCodec()),
		grpc.MaxRecvMsgSize(MaxMessageBytes(cfg)),
		grpc.MaxSendMsgSize(math.MaxInt32),
		grpc.MaxConcurrentStreams(cfg.MaxConcurrentStreams),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.NumStreamWorkers(workers),
		grpc.WaitForHandlers(true),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: cfg.Keepalive.MinTime, PermitWithoutStream: true}),
	}
	if cfg.Keepalive.Interval > 0 && cfg.Keepalive.Timeout > 0 {
		options = append(options, grpc.KeepaliveParams(keepalive.ServerParameters{Time: cfg.Keepalive.Interval, Timeout: cfg.Keepalive.Timeout}))
	}
	return options
}
