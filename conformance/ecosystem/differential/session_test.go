package differential

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/rungkv/rung/conformance/ecosystem/internal/rig"
	"github.com/rungkv/rung/internal/cluster"
)

// step is one thing that a client does.
type step interface {
	fmt.Stringer
	take(context.Context, *session) answer
}

// answer is what a client saw, in a form that is equal for equal behaviour.
type answer string

func failure(err error) answer {
	s := status.Convert(err)
	return answer(fmt.Sprintf("error %s: %s", s.Code(), s.Message()))
}

func (a answer) failed() bool { return strings.HasPrefix(string(a), "error ") }

func text(m proto.Message) string { return "{" + prototext.MarshalOptions{}.Format(m) + "}" }

// user names whose token a request carries.
type user string

const (
	anonymous user = ""
	root      user = "root"
	// forger has a token that no server issued.
	forger user = "forger"
)

// session is one client's state. It speaks bare gRPC, because etcd's client
// would refuse invalid requests, and retry or rewrite errors.
type session struct {
	conn    *grpc.ClientConn
	tokens  map[user]string
	streams map[streamID]*watchStream
	// revision is the highest that any answer has carried.
	revision int64
	// etcd is whether the server is etcd.
	etcd bool
}

func dial(t *testing.T, m *cluster.Member, options ...grpc.DialOption) *session {
	t.Helper()
	address, err := url.Parse(m.ClientURL())
	require.NoError(t, err)
	conn, err := grpc.NewClient(address.Host, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	s := &session{conn: conn, etcd: m.Backend == rig.Etcd.Backend, tokens: map[user]string{forger: "forged.1"}, streams: map[streamID]*watchStream{}, revision: 1}
	t.Cleanup(func() {
		for _, stream := range s.streams {
			stream.close()
		}
		_ = conn.Close()
	})
	return s
}

func (s *session) as(ctx context.Context, u user) context.Context {
	if s.tokens[u] == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, s.tokens[u])
}

// methods lists the RPCs of etcd's API.
func methods() (all []protoreflect.MethodDescriptor) {
	services := (*pb.RangeRequest)(nil).ProtoReflect().Descriptor().ParentFile().Services()
	for i := range services.Len() {
		for j := range services.Get(i).Methods().Len() {
			all = append(all, services.Get(i).Methods().Get(j))
		}
	}
	return all
}

func method(name protoreflect.Name) protoreflect.MethodDescriptor {
	for _, m := range methods() {
		if m.Name() == name {
			return m
		}
	}
	panic("etcd has no RPC named " + name)
}

func empty(of protoreflect.MessageDescriptor) proto.Message {
	kind, err := protoregistry.GlobalTypes.FindMessageByName(of.FullName())
	if err != nil {
		panic(err)
	}
	return kind.New().Interface()
}

// invoke sends one request. It merges the chunks of a server's stream, and takes
// the first answer on a stream that goes both ways.
func (s *session) invoke(ctx context.Context, m protoreflect.MethodDescriptor, request proto.Message) (proto.Message, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	path, response := fmt.Sprintf("/%s/%s", m.Parent().FullName(), m.Name()), empty(m.Output())
	if !m.IsStreamingServer() {
		return response, s.conn.Invoke(ctx, path, request, response)
	}
	stream, err := s.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: m.IsStreamingClient()}, path)
	if err != nil {
		return nil, err
	}
	_ = stream.SendMsg(request) // RecvMsg reports why a stream has ended
	if m.IsStreamingClient() {
		return response, stream.RecvMsg(response)
	}
	for {
		chunk := empty(m.Output())
		switch err := stream.RecvMsg(chunk); {
		case errors.Is(err, io.EOF):
			return response, nil
		case err != nil:
			return nil, err
		}
		proto.Merge(response, chunk)
	}
}

// call is a step that makes one RPC.
type call struct {
	by      user
	rpc     protoreflect.Name
	request proto.Message
}

func (c call) String() string { return fmt.Sprintf("%s %s as %q", c.rpc, text(c.request), c.by) }

func (c call) take(ctx context.Context, s *session) answer {
	response, err := s.invoke(s.as(ctx, c.by), method(c.rpc), c.request)
	if err != nil {
		return failure(err)
	}
	if r, ok := response.(interface{ GetHeader() *pb.ResponseHeader }); ok {
		s.revision = max(s.revision, r.GetHeader().GetRevision())
	}
	if login, ok := c.request.(*pb.AuthenticateRequest); ok {
		s.tokens[user(login.Name)] = response.(*pb.AuthenticateResponse).Token
	}
	return answer(text(normalize(response)))
}
