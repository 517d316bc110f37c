package forward

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// readsStore reports whether a call's answer comes from the keys or the leases.
func readsStore(method string) bool {
	switch service, _, _ := strings.Cut(method[1:], "/"); service {
	case pb.KV_ServiceDesc.ServiceName, pb.Watch_ServiceDesc.ServiceName, pb.Lease_ServiceDesc.ServiceName, "v3lockpb.Lock", "v3electionpb.Election":
		return true
	default:
		return method == pb.Maintenance_Snapshot_FullMethodName || method == pb.Maintenance_Hash_FullMethodName || method == pb.Maintenance_HashKV_FullMethodName
	}
}

func holdsCopy(s move.State) bool { return !s.Phase.Active() || s.Whole && s.Phase != move.Seeding }

// discardsCopy reports whether a seeding takes a source that need not continue the copy.
func discardsCopy(s move.State) bool { return s.Phase == move.Seeding && s.Source.ClusterID == 0 }

// readable reports whether the store holds a whole state. The end of a seeding is
// published before its keys.
func (f *Front) readable() bool {
	s := f.agent.State()
	return holdsCopy(s) && f.cfg.State.Keys.Revision() >= s.Snapshot
}

// Unary is a grpc.UnaryServerInterceptor that keeps clients from a store that is
// being seeded.
func (f *Front) Unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if !f.agent.State().Phase.Active() || !readsStore(info.FullMethod) {
		return handler(ctx, request)
	}
	if !f.readable() {
		return nil, errSeeding
	}
	response, err := handler(ctx, request)
	if !f.readable() {
		return nil, errSeeding
	}
	return response, err
}

// Stream is Unary for streams, which it also ends when a seeding begins.
func (f *Front) Stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if !f.agent.State().Phase.Active() || !readsStore(info.FullMethod) {
		return handler(service, stream)
	}
	served := f.served.Load()
	if !f.readable() {
		return errSeeding
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(served.ctx, cancel)()
	err := handler(service, gatedStream{stream, ctx, f})
	switch {
	case stream.Context().Err() != nil, ctx.Err() == nil && !errors.Is(err, errSeeding):
		return err
	case info.FullMethod == pb.Watch_Watch_FullMethodName && (served.discarded.Load() || discardsCopy(f.agent.State())):
		// The next copy may have other changes at the same revisions, so the client must not resume.
		return rpctypes.ErrGRPCCompacted
	}
	return errSeeding
}

// period is the time between two seedings.
type period struct {
	ctx context.Context
	end context.CancelFunc
	// discarded says that it ended with a seeding that discards the copy.
	discarded atomic.Bool
}

func newPeriod() *period {
	ctx, end := context.WithCancel(context.Background())
	return &period{ctx: ctx, end: end}
}

// Run ends the streams at each seeding, until ctx ends.
func (f *Front) Run(ctx context.Context) {
	for {
		if _, err := f.agent.AwaitState(ctx, holdsCopy); err != nil {
			return
		}
		seeding, err := f.agent.AwaitState(ctx, func(s move.State) bool { return !holdsCopy(s) })
		if err != nil {
			return
		}
		over := f.served.Swap(newPeriod())
		over.discarded.Store(discardsCopy(seeding))
		over.end()
	}
}

type gatedStream struct {
	grpc.ServerStream
	ctx   context.Context
	front *Front
}

func (s gatedStream) Context() context.Context { return s.ctx }

// SendMsg drops what may have been read after the seeding began.
func (s gatedStream) SendMsg(message any) error {
	if !s.front.readable() {
		return errSeeding
	}
	return s.ServerStream.SendMsg(message)
}
