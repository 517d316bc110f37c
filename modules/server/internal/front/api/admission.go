package api

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/proposer"
	"github.com/rungkv/rung/modules/server/internal/format/codec"
)

// endless are the calls that last for as long as the client likes. A drain
// ends them, and waits for all others.
var endless = map[string]bool{
	pb.Watch_Watch_FullMethodName:          true,
	pb.Lease_LeaseKeepAlive_FullMethodName: true,
	"/grpc.health.v1.Health/Watch":         true,
	"/v3electionpb.Election/Observe":       true,
	"/v3electionpb.Election/Campaign":      true,
	"/v3lockpb.Lock/Lock":                  true,
}

// learnerMethods are the calls that look after one member, and the login that they
// need. A learner answers them.
var learnerMethods = map[string]bool{
	pb.Auth_Authenticate_FullMethodName:      true,
	pb.Maintenance_Status_FullMethodName:     true,
	pb.Maintenance_Snapshot_FullMethodName:   true,
	pb.Maintenance_Defragment_FullMethodName: true,
	pb.Maintenance_Hash_FullMethodName:       true,
	pb.Maintenance_HashKV_FullMethodName:     true,
}

// streamPatience is how many election timeouts a stream that requires a leader
// goes without one.
const streamPatience = 3

// Admission decides which calls this member takes, and for how long.
type Admission struct {
	Leadership *proposer.Leadership
	Election   time.Duration
	IsLearner  func() bool
	Capacity   *Capacity
	// Draining ends when the member starts to stop.
	Draining context.Context
}

// Unary is a grpc.UnaryServerInterceptor.
func (a *Admission) Unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if a.IsLearner() && !learnerAnswers(info.FullMethod, request) {
		return nil, rpctypes.ErrGRPCNotSupportedForLearner
	}
	message, _ := request.(proto.Message)
	room, found := a.Capacity.reserve(info.FullMethod, codec.Size(message))
	if !found {
		return nil, rpctypes.ErrGRPCRequestTooManyRequests
	}
	defer room.release()
	if err := a.awaitLeader(ctx); err != nil {
		return nil, err
	}
	if !endless[info.FullMethod] {
		return handler(ctx, request)
	}
	ctx, release := a.untilDrain(ctx)
	defer release(nil)
	response, err := handler(ctx, request)
	if err != nil && a.Draining.Err() != nil {
		err = rpctypes.ErrGRPCStopped
	}
	return response, err
}

// Stream is a grpc.StreamServerInterceptor.
func (a *Admission) Stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if a.IsLearner() && !learnerMethods[info.FullMethod] {
		return rpctypes.ErrGRPCNotSupportedForLearner
	}
	room, found := a.Capacity.reserve(info.FullMethod, 0)
	if !found {
		return rpctypes.ErrGRPCRequestTooManyRequests
	}
	defer room.release()
	if err := a.awaitLeader(stream.Context()); err != nil {
		return err
	}
	if !endless[info.FullMethod] {
		return handler(service, stream)
	}

	ctx, end := a.untilDrain(stream.Context())
	var watching sync.WaitGroup
	defer func() { end(nil); watching.Wait() }()
	if RequiresLeader(ctx) {
		watching.Go(func() {
			if a.awaitLoss(ctx) {
				end(rpctypes.ErrGRPCNoLeader)
			}
		})
	}
	return handler(service, boundedStream{stream, ctx})
}

func learnerAnswers(method string, request any) bool {
	read, _ := request.(*pb.RangeRequest)
	return read.GetSerializable() || learnerMethods[method] || strings.HasPrefix(method, "/"+admin.ServiceName+"/")
}

// RequiresLeader reports whether a call is to fail, and not wait, without a leader.
func RequiresLeader(ctx context.Context) bool {
	return slices.Contains(metadata.ValueFromIncomingContext(ctx, rpctypes.MetadataRequireLeaderKey), rpctypes.MetadataHasLeader)
}

// awaitLeader refuses a call that requires a leader when there is none. The gap
// in a handover is far shorter than an election timeout, and is waited out.
func (a *Admission) awaitLeader(ctx context.Context) error {
	for state := a.Leadership.Current(); state.Leader == 0 && RequiresLeader(ctx); state = a.Leadership.Current() {
		select {
		case <-state.Context.Done():
		case <-time.After(time.Until(state.UnknownSince.Add(a.Election))):
			return rpctypes.ErrGRPCNoLeader
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
	return nil
}

// awaitLoss reports whether the leader was lost for long before ctx ended.
func (a *Admission) awaitLoss(ctx context.Context) bool {
	for {
		state := a.Leadership.Current()
		var lost <-chan time.Time
		if state.Leader == 0 {
			lost = time.After(time.Until(state.UnknownSince.Add(streamPatience * a.Election)))
		}
		select {
		case <-state.Context.Done():
		case <-lost:
			return true
		case <-ctx.Done():
			return false
		}
	}
}

func (a *Admission) untilDrain(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	forget := context.AfterFunc(a.Draining, func() { cancel(rpctypes.ErrGRPCStopped) })
	return ctx, func(cause error) {
		forget()
		cancel(cause)
	}
}

type boundedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s boundedStream) Context() context.Context { return s.ctx }
