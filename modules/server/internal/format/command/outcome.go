package command

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"
)

// Sequence numbers a command within one run of its member.
type Sequence uint64

// Outcome is the result of applying one of this member's commands.
type Outcome struct {
	Sequence Sequence
	Response proto.Message
	Err      error
}

// ErrOutcomeUnknown answers a command that was applied, or refused, inside a
// snapshot that its member received, so that the member never saw the result.
var ErrOutcomeUnknown = rpctypes.ErrGRPCTimeoutDueToConnectionLost

// AppliedAt returns the store's revision right after a command, from the command's
// result: one of etcd's responses, or a bare header.
func AppliedAt(result proto.Message) int64 {
	if response, ok := result.(interface{ GetHeader() *pb.ResponseHeader }); ok {
		return response.GetHeader().GetRevision()
	}
	header, _ := result.(*pb.ResponseHeader)
	return header.GetRevision()
}
