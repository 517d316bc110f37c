package admin

import (
	"context"
	"encoding/json"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/rungkv/rung/modules/core/downgrade"
)

// ServiceName is the name of the gRPC service.
const ServiceName = "rung.Admin"

// Service is what a member offers and a [Client] calls. Every call can be
// repeated safely. With authentication on, all but Status need the root role.
// Errors are gRPC statuses, in etcd's words where it has them.
type Service interface {
	// Status answers even without a quorum.
	Status(ctx context.Context) (*Status, error)

	// Hold keeps the cluster version from rising, and Finalize lets it.
	Hold(ctx context.Context) error
	Finalize(ctx context.Context) error

	// Preflight surveys every member for a downgrade to a release such as
	// "3.5", and changes nothing.
	Preflight(ctx context.Context, target string) (*downgrade.Verdict, error)

	// Downgrade runs the preflight and, if its verdict is clear, lowers the
	// cluster version. It does not wait for the members to migrate. If the
	// cluster is at the target already, the verdict is clear and empty.
	Downgrade(ctx context.Context, request DowngradeRequest) (*downgrade.Verdict, error)

	// CancelDowngrade ends a downgrade, if there is one.
	CancelDowngrade(ctx context.Context) error
}

// DowngradeRequest asks for a downgrade.
type DowngradeRequest struct {
	// Target is a release, such as "3.5".
	Target string `json:"target"`
	// IgnoreUnreachable goes ahead although members are down. Each of them
	// must then come back on its present binary, or be replaced.
	IgnoreUnreachable bool `json:"ignore_unreachable,omitempty"`
}

type nothing struct{}

// Client calls the service on a cluster's member.
type Client struct{ conn grpc.ClientConnInterface }

var _ Service = (*Client)(nil)

// NewClient returns a client that uses, and does not own, conn.
func NewClient(conn grpc.ClientConnInterface) *Client { return &Client{conn} }

// Status implements [Service].
func (c *Client) Status(ctx context.Context) (*Status, error) {
	return call[Status](ctx, c, "Status", nothing{})
}

// Hold implements [Service].
func (c *Client) Hold(ctx context.Context) error {
	_, err := call[nothing](ctx, c, "Hold", nothing{})
	return err
}

// Finalize implements [Service].
func (c *Client) Finalize(ctx context.Context) error {
	_, err := call[nothing](ctx, c, "Finalize", nothing{})
	return err
}

// Preflight implements [Service].
func (c *Client) Preflight(ctx context.Context, target string) (*downgrade.Verdict, error) {
	return call[downgrade.Verdict](ctx, c, "Preflight", DowngradeRequest{Target: target})
}

// Downgrade implements [Service].
func (c *Client) Downgrade(ctx context.Context, request DowngradeRequest) (*downgrade.Verdict, error) {
	return call[downgrade.Verdict](ctx, c, "Downgrade", request)
}

// CancelDowngrade implements [Service].
func (c *Client) CancelDowngrade(ctx context.Context) error {
	_, err := call[nothing](ctx, c, "CancelDowngrade", nothing{})
	return err
}

func fullName(method string) string { return "/" + ServiceName + "/" + method }

func call[Reply, Request any](ctx context.Context, c *Client, method string, request Request) (*Reply, error) {
	in, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	var out wrapperspb.BytesValue
	if err := c.conn.Invoke(ctx, fullName(method), wrapperspb.Bytes(in), &out); err != nil {
		return nil, err
	}
	var reply Reply
	if err := json.Unmarshal(out.Value, &reply); err != nil {
		return nil, fmt.Errorf("decode the reply to %s: %w", method, err)
	}
	return &reply, nil
}

// Register serves s.
func Register(r grpc.ServiceRegistrar, s Service) {
	command := func(name string, run func(context.Context) error) grpc.MethodDesc {
		return method(name, func(ctx context.Context, _ nothing) (nothing, error) { return nothing{}, run(ctx) })
	}
	r.RegisterService(&grpc.ServiceDesc{
		ServiceName: ServiceName,
		HandlerType: (*Service)(nil),
		Methods: []grpc.MethodDesc{
			method("Status", func(ctx context.Context, _ nothing) (*Status, error) { return s.Status(ctx) }),
			command("Hold", s.Hold),
			command("Finalize", s.Finalize),
			method("Preflight", func(ctx context.Context, r DowngradeRequest) (*downgrade.Verdict, error) {
				return s.Preflight(ctx, r.Target)
			}),
			method("Downgrade", s.Downgrade),
			command("CancelDowngrade", s.CancelDowngrade),
		},
	}, s)
}

func method[Request, Reply any](name string, serve func(context.Context, Request) (Reply, error)) grpc.MethodDesc {
	handle := func(ctx context.Context, in any) (any, error) {
		var request Request
		if err := json.Unmarshal(in.(*wrapperspb.BytesValue).GetValue(), &request); err != nil {
			return nil, status.Errorf(codes.InvalidArgument, "rung: malformed %s request: %v", name, err)
		}
		reply, err := serve(ctx, request)
		if err != nil {
			return nil, err
		}
		out, err := json.Marshal(reply)
		return wrapperspb.Bytes(out), err
	}
	return grpc.MethodDesc{
		MethodName: name,
		Handler: func(server any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			in := &wrapperspb.BytesValue{}
			if err := decode(in); err != nil {
				return nil, err
			}
			if intercept == nil {
				return handle(ctx, in)
			}
			return intercept(ctx, in, &grpc.UnaryServerInfo{Server: server, FullMethod: fullName(name)}, handle)
		},
	}
}
