package passthrough

import (
	"errors"
	"io"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"

	"github.com/rungkv/rung/modules/server/internal/front/authservice"
)

// serveKeepAlive gives the stream to each side in turn. To the old side it seems that the
// client has finished sending, so that side answers all that it has taken, and returns.
func (s *Switch) serveKeepAlive(method string, stream grpc.ServerStream) error {
	in := openInbox(stream)
	token, isSimple := simpleTokenOf(stream.Context())
	for {
		t := s.enter()
		ctx, _, leave := t.bound(stream.Context(), patience)
		part := &renewals{boundedStream: boundedStream{stream, ctx}, inbox: in, turn: t}
		if carried, is := s.renewed.carried(token, t); is {
			part.ctx = authservice.AsRoot(ctx)
			part.allowed = func(lease int64) bool { return s.renewed.allows(carried, lease) }
		} else if isSimple {
			part.answered = func(lease int64) { s.renewed.note(token, lease, t) }
		}
		err := causeOr(ctx, t.side.ServeStream(method, part))
		if leave(); err != nil || !part.cut.Load() {
			return err
		}
	}
}

// renewals is the part of a LeaseKeepAlive stream that falls in one turn.
type renewals struct {
	boundedStream
	inbox *inbox
	turn  *turn
	// cut is set if a switch, and not the client, has ended the requests.
	cut atomic.Bool
	// allowed, if not nil, stands in for the side's check of the caller.
	allowed func(lease int64) bool
	// answered, if not nil, is told of each lease that was renewed.
	answered func(lease int64)
}

// peek gives a message that a side has left encoded, or else that message itself.
func peek[M any](message any) (*M, error) {
	switch message := message.(type) {
	case *mem.BufferSlice:
		return peek[M](*message)
	case mem.BufferSlice:
		decoded := new(M)
		return decoded, codec.Unmarshal(message, decoded)
	default:
		decoded, _ := message.(*M)
		return decoded, nil
	}
}

func (r *renewals) SendMsg(response any) error {
	if r.answered != nil {
		if renewed, err := peek[pb.LeaseKeepAliveResponse](response); err == nil && renewed.GetTTL() > 0 {
			r.answered(renewed.ID)
		}
	}
	return r.boundedStream.SendMsg(response)
}

func (r *renewals) RecvMsg(request any) error {
	err := r.inbox.next(r.ctx, r.turn, request)
	if errors.Is(err, errSwitched) {
		r.cut.Store(true)
		return io.EOF
	}
	if err == nil && r.allowed != nil {
		if asked, err := peek[pb.LeaseKeepAliveRequest](request); err != nil || !r.allowed(asked.GetID()) {
			return rpctypes.ErrGRPCInvalidAuthToken
		}
	}
	return err
}
