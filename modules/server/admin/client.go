package admin

import (
	"context"
	"encoding/json"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/rungkv/rung/modules/core/downgrade"
)

// Client calls the service on a cluster's member.
type Client struct{ conn grpc.ClientConnInterface }

var _ Service = (*Client)(nil)

// NewClient returns a client that uses, and does not own, conn.
func NewClient(conn grpc.ClientConnInterface) *Client { return &Client{conn} }

// Status implements [Service].
func (c *Client) Status(ctx context.Context) (*Status, error) {
	return call[Status](ctx, c, "Status", empty{})
}

// Hold implements [Service].
func (c *Client) Hold(ctx context.Context) error {
	_, err := call[empty](ctx, c, "Hold", empty{})
	return err
}

// Finalize implements [Service].
func (c *Client) Finalize(ctx context.Context) error {
	_, err := call[empty](ctx, c, "Finalize", empty{})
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
	_, err := call[empty](ctx, c, "CancelDowngrade", empty{})
	return err
}

func call[Reply, Request any](ctx context.Context, c *Client, method string, request Request, options ...grpc.CallOption) (*Reply, error) {
	in, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	var out wrapperspb.BytesValue
	if err := c.conn.Invoke(ctx, fullName(method), wrapperspb.Bytes(in), &out, options...); err != nil {
		return nil, err
	}
	var reply Reply
	if err := json.Unmarshal(out.Value, &reply); err != nil {
		return nil, fmt.Errorf("decode the reply to %s: %w", method, err)
	}
	return &reply, nil
}
