package sourcetest

import (
	"context"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// Node is a state machine at the newest version, which applies each proposal at once.
type Node struct {
	*statetest.Member

	t       testing.TB
	mu      sync.Mutex
	outcome command.Outcome
	// applied holds the commands that were not refused.
	applied []*recordpb.Command
}

// NewNode returns an empty state machine.
func NewNode(t testing.TB) *Node {
	n := &Node{Member: statetest.Found(t, release.Stamped().Version()), t: t}
	self := n.Dir.Stamp().MemberID
	n.Machine.Answer(machine.Local{Member: self, Boot: n.Machine.LastBoot(self), Resolve: func(o []command.Outcome) { n.outcome = o[0] }})
	return n
}

// Propose applies a command.
func (n *Node) Propose(ctx context.Context, c *recordpb.Command) (proto.Message, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.Apply(c); n.outcome.Err == nil {
		n.applied = append(n.applied, c)
	}
	return n.outcome.Response, n.outcome.Err
}

// Entries counts the commands that have taken effect.
func (n *Node) Entries() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.applied)
}

// Do applies requests of etcd's API in the name of root.
func (n *Node) Do(requests ...proto.Message) {
	n.t.Helper()
	for _, request := range requests {
		c := Command(request)
		c.Caller = &recordpb.Caller{User: auth.Root, Revision: n.Auth.View().Revision()}
		_, err := n.Propose(context.Background(), c)
		statetest.Check(n.t, err)
	}
}

// Command returns the command for a request, or nil if that changes nothing.
func Command(request proto.Message) *recordpb.Command {
	switch r := request.(type) {
	case *pb.LeaseGrantRequest:
		request = &recordpb.LeaseGrant{Id: r.ID, Ttl: r.TTL, Serial: 1}
	case *pb.LeaseRevokeRequest:
		request = &recordpb.LeaseRevoke{Id: r.ID}
	case *pb.AuthUserAddRequest:
		// etcd ignores the hash in this request.
		request = &pb.AuthUserAddRequest{Name: r.Name, Options: r.Options, HashedPassword: Hash(r.Password)}
	case *pb.AuthUserChangePasswordRequest:
		if r.Password != "" {
			request = &pb.AuthUserChangePasswordRequest{Name: r.Name, HashedPassword: Hash(r.Password)}
		}
	}
	for _, kind := range []proto.Message{new(recordpb.LeaseCommand), new(recordpb.AuthCommand)} {
		if wrap(kind, request) {
			request = kind
		}
	}
	if c := new(recordpb.Command); wrap(c, request) {
		return c
	}
	return nil
}

// wrap sets the field of outer that has the type of inner, if there is one.
func wrap(outer, inner proto.Message) bool {
	fields := outer.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); field.Message() == inner.ProtoReflect().Descriptor() {
			outer.ProtoReflect().Set(field, protoreflect.ValueOfMessage(inner.ProtoReflect()))
			return true
		}
	}
	return false
}

// Put is the request that sets a key.
func Put(key, value string) *pb.PutRequest {
	return &pb.PutRequest{Key: []byte(key), Value: []byte(value)}
}

// Leased is the request that attaches a key to a lease.
func Leased(key string, lease int64) *pb.PutRequest {
	return &pb.PutRequest{Key: []byte(key), Lease: lease}
}

// Delete is the request that deletes a range, or one key if end is empty.
func Delete(key, end string) *pb.DeleteRangeRequest {
	return &pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end)}
}

// Txn is the transaction that runs puts, deletions and other transactions.
func Txn(requests ...proto.Message) *pb.TxnRequest {
	txn := new(pb.TxnRequest)
	for _, request := range requests {
		op := new(pb.RequestOp)
		wrap(op, request)
		txn.Success = append(txn.Success, op)
	}
	return txn
}
