package sourcetest

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/crypto/bcrypt"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// handle serves every method.
func (m *Member) handle(_ any, stream grpc.ServerStream) error {
	ctx := stream.Context()
	if m.Hangs.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	name, _ := grpc.Method(ctx)
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(name[1:], "/", ".")))
	switch {
	case err != nil && m.Rung:
		return status.Error(codes.InvalidArgument, "rung: no target")
	case err != nil:
		return status.Error(codes.Unimplemented, "unknown service")
	}
	method := found.(protoreflect.MethodDescriptor)
	request := newMessage(method.Input())
	if err := stream.RecvMsg(request); err != nil {
		return err
	}
	var reply proto.Message
	err = m.source.call(path.Base(name), func() (err error) {
		// A request that is late outlives its call.
		if reply, err = m.serve(context.WithoutCancel(ctx), request, stream); reply == nil {
			reply = newMessage(method.Output())
		}
		return err
	})
	if err != nil || method.IsStreamingServer() {
		return err
	}
	return stream.SendMsg(reply)
}

func newMessage(d protoreflect.MessageDescriptor) proto.Message {
	kind, _ := protoregistry.GlobalTypes.FindMessageByName(d.FullName()) // its method is registered
	return kind.New().Interface()
}

func (m *Member) serve(ctx context.Context, request proto.Message, stream grpc.ServerStream) (proto.Message, error) {
	s := m.source
	s.mu.Lock()
	n, clusterID := s.node, s.clusterID
	s.mu.Unlock()
	view, header := n.Auth.View(), &pb.ResponseHeader{ClusterId: clusterID, MemberId: m.id, Revision: n.Keys.Revision()}

	switch r := request.(type) {
	case *pb.AuthenticateRequest:
		if !view.Enabled() {
			return nil, rpctypes.ErrGRPCAuthNotEnabled
		}
		if bcrypt.CompareHashAndPassword(view.User(r.Name).GetPasswordHash(), []byte(r.Password)) != nil {
			return nil, rpctypes.ErrGRPCAuthFailed
		}
		return &pb.AuthenticateResponse{Token: fmt.Sprintf("%d %s", view.Revision(), r.Name)}, nil
	case *pb.WatchRequest:
		if caller, err := callerOf(ctx, view); err != nil || view.CheckRoot(caller) != nil {
			return nil, stream.SendMsg(&pb.WatchResponse{Header: header, Created: true, Canceled: true, CancelReason: "permission denied"})
		}
	case *pb.MemberListRequest:
		list := &pb.MemberListResponse{Header: header}
		for _, other := range s.Members {
			list.Members = append(list.Members, &pb.Member{ID: other.id, Name: other.host})
		}
		return list, nil
	}
	caller, err := callerOf(ctx, view)
	if err != nil {
		return nil, err
	}
	if r, is := request.(*pb.RangeRequest); is {
		if err := n.Auth.CheckRange(caller, r.Key, r.RangeEnd); err != nil {
			return nil, err
		}
		reply, err := n.Keys.Range(ctx, r)
		if err == nil {
			reply.Header = header
		}
		return reply, err
	}
	if err := view.CheckRoot(caller); err != nil {
		return nil, err
	}
	if reply, err := statetest.ReadAuth(view, header, request); reply != nil || err != nil {
		return reply, err
	}

	switch r := request.(type) {
	case *pb.StatusRequest:
		reply := &pb.StatusResponse{Header: header, Version: m.Version, RaftIndex: s.index(), DbSizeInUse: n.LogicalBytes()}
		if !m.Leaderless.Load() {
			reply.Leader = s.Members[0].id
		}
		return reply, nil
	case *pb.TxnRequest:
		switch {
		case !withinOps(r, MaxTxnOps):
			return nil, rpctypes.ErrGRPCTooManyOps
		case len(r.Success)+len(r.Failure) == 0:
			return n.Keys.Txn(ctx, r)
		case proto.Size(r) > MaxRequestBytes:
			return nil, rpctypes.ErrGRPCRequestTooLarge
		}
	case *pb.AlarmRequest:
		if r.Action == pb.AlarmRequest_GET {
			return n.Alarms.List(r.Alarm), nil
		}
	case *pb.LeaseLeasesRequest:
		list := new(pb.LeaseLeasesResponse)
		for _, id := range slices.Sorted(maps.Keys(n.Leases.TTLs())) {
			list.Leases = append(list.Leases, &pb.LeaseStatus{ID: id})
		}
		return list, nil
	case *pb.LeaseTimeToLiveRequest:
		reply := &pb.LeaseTimeToLiveResponse{Header: header, ID: r.ID, GrantedTTL: n.Leases.TTL(r.ID)}
		return reply, n.Keys.LeaseKeys(r.ID, func(key []byte) bool {
			reply.Keys = append(reply.Keys, slices.Clone(key))
			return true
		})
	case *pb.WatchRequest:
		return nil, n.watch(r.GetCreateRequest().GetStartRevision(), stream)
	case *pb.LeaseKeepAliveRequest:
		return nil, n.keepAlive(r, stream)
	case *pb.SnapshotRequest:
		return nil, n.snapshot(stream)
	}
	c := Command(request)
	if c == nil {
		return nil, status.Errorf(codes.Unimplemented, "the test's source does not serve %T", request)
	}
	c.Caller = caller
	reply, err := n.Propose(ctx, c)
	if c.GetTxn() == nil {
		reply = nil
	}
	return reply, err
}

func callerOf(ctx context.Context, view *auth.View) (*recordpb.Caller, error) {
	tokens := metadata.ValueFromIncomingContext(ctx, rpctypes.TokenFieldNameGRPC)
	if len(tokens) == 0 || !view.Enabled() {
		return nil, nil
	}
	digits, user, _ := strings.Cut(tokens[0], " ")
	revision, _ := strconv.ParseUint(digits, 10, 64) // zero holds for nobody
	if !view.LoginHolds(&recordpb.Caller{User: user, Revision: revision}) {
		return nil, rpctypes.ErrGRPCInvalidAuthToken
	}
	return &recordpb.Caller{User: user, Revision: view.Revision()}, nil
}

// withinOps counts as etcd does: a nested transaction gets what the outer one has left.
func withinOps(txn *pb.TxnRequest, left int) bool {
	left -= max(len(txn.GetCompare()), len(txn.GetSuccess()), len(txn.GetFailure()))
	return left >= 0 && !slices.ContainsFunc(slices.Concat(txn.GetSuccess(), txn.GetFailure()), func(op *pb.RequestOp) bool {
		return !withinOps(op.GetRequestTxn(), left)
	})
}
