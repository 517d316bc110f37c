package api

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Proposer gets a command applied, and returns this member's result.
type Proposer interface {
	Propose(context.Context, *recordpb.Command) (proto.Message, error)
}

// response is any of etcd's responses.
type response interface {
	proto.Message
	GetHeader() *pb.ResponseHeader
}

// propose returns the result of a command in its own type.
func propose[R response](ctx context.Context, p Proposer, c *recordpb.Command) (R, error) {
	result, err := p.Propose(ctx, c)
	typed, _ := result.(R)
	return typed, err
}
