package api

import (
	"math"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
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
	workers = 128
)

// Transport is the settings of clients' gRPC connections.
type Transport struct {
	MaxRequestBytes      int
	MaxConcurrentStreams uint32
	// KeepaliveMinTime is the least time between a client's pings.
	KeepaliveMinTime time.Duration
	// The server pings a silent client only if both of these are set.
	KeepaliveInterval, KeepaliveTimeout time.Duration
}

// MaxMessageBytes is the size of the largest message that the server reads.
func (t Transport) MaxMessageBytes() int { return t.MaxRequestBytes + requestSlack }

// ServerOptions returns the options of a gRPC server for clients.
func (t Transport) ServerOptions() []grpc.ServerOption {
	options := []grpc.ServerOption{
		grpc.ForceServerCodecV2(newCodec()),
		grpc.MaxRecvMsgSize(t.MaxMessageBytes()),
		grpc.MaxSendMsgSize(math.MaxInt32),
		// gRPC does not announce the largest value, and net/http, which relays calls, then assumes 1,000.
		grpc.MaxConcurrentStreams(min(t.MaxConcurrentStreams, math.MaxInt32)),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.NumStreamWorkers(workers),
		grpc.WaitForHandlers(true),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: t.KeepaliveMinTime, PermitWithoutStream: true}),
	}
	if t.KeepaliveInterval > 0 && t.KeepaliveTimeout > 0 {
		options = append(options, grpc.KeepaliveParams(keepalive.ServerParameters{Time: t.KeepaliveInterval, Timeout: t.KeepaliveTimeout}))
	}
	return options
}
