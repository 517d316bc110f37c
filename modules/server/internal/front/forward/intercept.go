package forward

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/gate"
	"github.com/rungkv/rung/modules/server/internal/front/api"
)

// usersPatience is how long a call that needs only the users waits for the source's.
const usersPatience = 2 * time.Second

// need is what a call needs of the move.
type need int

const (
	// nothing is for the calls that describe a member, which must answer at any time.
	nothing need = iota
	// recentUsers is for logins and an operator's calls, which must work without the source.
	recentUsers
	// data is for the calls whose answer comes from the keys, the leases or the users.
	data
)

func needOf(method string) need {
	switch method {
	case pb.Maintenance_Status_FullMethodName, pb.Cluster_MemberList_FullMethodName, "/" + admin.ServiceName + "/Status":
		return nothing
	case pb.Maintenance_Snapshot_FullMethodName, pb.Maintenance_Hash_FullMethodName, pb.Maintenance_HashKV_FullMethodName:
		return data
	case pb.Auth_Authenticate_FullMethodName, pb.Auth_AuthStatus_FullMethodName:
		return recentUsers
	}
	switch service, _, _ := strings.Cut(method[1:], "/"); service {
	case pb.KV_ServiceDesc.ServiceName, pb.Watch_ServiceDesc.ServiceName, pb.Lease_ServiceDesc.ServiceName, pb.Auth_ServiceDesc.ServiceName,
		"v3lockpb.Lock", "v3electionpb.Election":
		return data
	case pb.Cluster_ServiceDesc.ServiceName, pb.Maintenance_ServiceDesc.ServiceName, admin.ServiceName:
		return recentUsers
	default:
		return nothing
	}
}

// Unary is a grpc.UnaryServerInterceptor that passes each call through the move's gate.
func (f *Front) Unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if !f.local.State().Phase.Active() {
		return handler(ctx, request)
	}
	if need := needOf(info.FullMethod); need != data {
		if need == recentUsers {
			login, _ := request.(*pb.AuthenticateRequest)
			f.awaitUsers(ctx, login.GetName())
		}
		return handler(ctx, request)
	}
	if err := f.admit(ctx); err != nil {
		return nil, err
	}
	response, err := handler(ctx, request)
	if stopped := f.stillServes(ctx); stopped != nil {
		return nil, stopped
	}
	return response, err
}

func (f *Front) admit(ctx context.Context) error {
	if f.gate.CutOff() && api.RequiresLeader(ctx) {
		return rpctypes.ErrGRPCNoLeader
	}
	return f.gate.Admit(ctx)
}

// stillServes drops an answer that may have been read after a seeding began, or that a
// member would give on waking from a pause in which the move was abandoned.
func (f *Front) stillServes(ctx context.Context) error {
	s := f.local.State()
	if s.Phase.TakenOver() {
		return f.gate.Admit(ctx)
	}
	return gate.Stopped(s)
}

// awaitUsers gives the copy a moment to get the source's latest users, and the hash of
// one that is to log in.
func (f *Front) awaitUsers(ctx context.Context, user string) {
	s := f.local.State()
	if !s.Phase.Mirrors() || f.source.Usable(s.Source.ClusterID) == nil {
		return
	}
	waiting, cancel := context.WithTimeout(ctx, usersPatience)
	defer cancel()
	if f.gate.CheckPermissions(waiting) != nil && f.gate.Admit(waiting) != nil || user == "" {
		return
	}
	waiting, cancel = context.WithTimeout(ctx, f.local.RequestTimeout)
	defer cancel()
	_ = f.local.Await(waiting, func() bool { // the login is refused otherwise
		u := f.local.Parts.Auth.View().User(user)
		return u == nil || len(u.PasswordHash) > 0 || !f.local.State().PasswordsUnchecked
	})
}

// Stream is Unary for streams. It also ends them when the member stops serving.
func (f *Front) Stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if !f.local.State().Phase.Active() || needOf(info.FullMethod) != data {
		return handler(service, stream)
	}
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	defer f.streams.add(end)()
	if api.RequiresLeader(ctx) {
		defer f.led.add(end)()
	}
	discarded := f.local.State().Discarded
	if err := f.admitStream(ctx, info.FullMethod); err != nil {
		return err
	}
	err := handler(service, gatedStream{stream, ctx, end, f, discarded})
	if stream.Context().Err() != nil || ctx.Err() == nil {
		return err
	}
	cause := context.Cause(ctx)
	if info.FullMethod == pb.Watch_Watch_FullMethodName && otherHistoryFollows(cause) {
		return rpctypes.ErrGRPCCompacted // the client must not resume, here or on the source
	}
	return cause
}

func (f *Front) admitStream(ctx context.Context, method string) error {
	backup, err := method == pb.Maintenance_Snapshot_FullMethodName, f.admit(ctx)
	if err == nil && backup {
		err = f.Wait(ctx)
	}
	if cause := context.Cause(ctx); err != nil && status.Code(cause) != codes.Unknown {
		err = cmp.Or(cause, err) // the stream was ended while it waited
	}
	if backup && status.Code(err) == codes.Unavailable {
		// On that code etcdctl would try again without end.
		return status.Errorf(codes.FailedPrecondition, "%s. For a backup of what this member has, stop it and run `rung snapshot save --data-dir DIR FILE`",
			status.Convert(err).Message())
	}
	return err
}

func otherHistoryFollows(cause error) bool {
	return errors.Is(cause, gate.ErrDiverged) || errors.Is(cause, gate.ErrAbandoned) || errors.Is(cause, errOtherHistory)
}

type gatedStream struct {
	grpc.ServerStream
	ctx   context.Context
	end   context.CancelCauseFunc
	front *Front
	// discarded is the last revision of the copy before the one on which the stream began.
	discarded int64
}

func (s gatedStream) Context() context.Context { return s.ctx }

func (s gatedStream) fail(err error) error {
	if err != nil {
		s.end(err)
	}
	return err
}

// SendMsg holds back what may have been read while the member was not to serve.
func (s gatedStream) SendMsg(message any) error {
	if now := s.front.local.State(); now.Phase.Active() && now.Discarded != s.discarded {
		return s.fail(errOtherHistory)
	}
	if s.front.gate.Blocked() != nil {
		if err := s.fail(s.front.gate.Admit(s.ctx)); err != nil {
			return err
		}
	}
	return s.ServerStream.SendMsg(message)
}

// RecvMsg passes each new watch through the gate.
func (s gatedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil || !s.front.local.State().Phase.Active() {
		return err
	}
	watch, _ := message.(*pb.WatchRequest)
	if create := watch.GetCreateRequest(); create != nil {
		return s.fail(cmp.Or(s.front.gate.Admit(s.ctx), s.front.checkResumption(s.ctx, create.StartRevision)))
	}
	return nil
}

// checkResumption refuses a watch from a revision that only the discarded copy has reached.
// The new copy is compacted past the earlier ones.
func (f *Front) checkResumption(ctx context.Context, from int64) error {
	ahead := func() bool { return from > f.local.Revision()+1 }
	if from > f.local.State().Discarded+1 || !ahead() {
		return nil
	}
	if err := f.Wait(ctx); err != nil || !ahead() {
		return err
	}
	return errOtherHistory
}
