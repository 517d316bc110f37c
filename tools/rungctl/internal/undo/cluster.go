package undo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/connect"
)

const (
	// patience is how long an undo that has begun goes on trying while no member answers.
	patience   = time.Minute
	retryPause = 200 * time.Millisecond
	// minReadTimeout allows for a search of the backup.
	minReadTimeout = 40 * time.Second
)

// Member is a connection to one endpoint.
type Member struct {
	KeysAt func(context.Context, admin.KeysRequest) (*admin.KeysPage, error)
	KV     pb.KVClient
	Close  func()
}

// Cluster stays with one member, which may hold a copy from the backup, until that one fails.
type Cluster struct {
	// Endpoints has the way to connect to each.
	Endpoints []func(context.Context) (Member, error)
	// Timeout bounds one short call.
	Timeout time.Duration

	at     int
	member *Member
	// id is zero until a member has answered.
	id     admin.ID
	worked time.Time
}

// Close ends the connection. The next call makes another.
func (c *Cluster) Close() {
	if c.member != nil {
		c.member.Close()
		c.member = nil
	}
}

// Locate asks which revision a request means, and whether it can be read.
func (c *Cluster) Locate(ctx context.Context, request admin.KeysRequest) (page *admin.KeysPage, err error) {
	request.Locate = true
	err = c.try(ctx, func(m Member) (err error) {
		page, err = c.read(ctx, m, request)
		return err
	})
	return page, err
}

func (c *Cluster) read(ctx context.Context, m Member, request admin.KeysRequest) (*admin.KeysPage, error) {
	timeout := c.Timeout
	if request.Revision != 0 || request.Time != nil || !request.Locate {
		timeout = max(timeout, minReadTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	page, err := m.KeysAt(ctx, request)
	if err != nil {
		return nil, err
	}
	if c.id = cmp.Or(c.id, page.ClusterID); c.id != page.ClusterID {
		return nil, fmt.Errorf("--endpoints names members of two clusters, %s and %s", c.id, page.ClusterID)
	}
	return page, nil
}

func (c *Cluster) stillWorks() { c.worked = time.Now() }

// try repeats work, which must be safe to repeat, until some member has done it.
func (c *Cluster) try(ctx context.Context, work func(Member) error) error {
	c.stillWorks()
	var refusal error
	silent := false
	for failures := 1; ; failures++ {
		err := c.connect(ctx)
		if err == nil {
			err = work(*c.member)
		}
		stay := errors.Is(err, rpctypes.ErrGRPCLeaseNotFound) || errors.Is(err, rpctypes.ErrGRPCRequestTooManyRequests)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case mayBeOwn(err):
			// The reason of a member that has looked says more than that of one which cannot.
			if refusal == nil || status.Code(err) == codes.OutOfRange {
				refusal = err
			}
		case stay, connect.Unanswered(err), status.Code(err) == codes.Canceled:
			silent = true
		default:
			return err
		}
		// Each member is asked once. Only an undo that has reached the cluster waits for it to return.
		waits := stay || silent && c.id != 0 && status.Code(refusal) != codes.OutOfRange
		if failures >= len(c.Endpoints) && !waits || time.Since(c.worked) > patience {
			return cmp.Or(refusal, err)
		}
		if !stay {
			c.Close()
			c.at = (c.at + 1) % len(c.Endpoints)
		}
		if stay || failures%len(c.Endpoints) == 0 {
			if err := sleep(ctx, retryPause); err != nil {
				return err
			}
		}
	}
}

// mayBeOwn reports whether another member might not refuse. This one may have restarted and
// lost its times, lack the backup, be a learner, run etcd, or have data that may be wrong.
func mayBeOwn(err error) bool {
	code := status.Code(err)
	return code == codes.OutOfRange || code == codes.FailedPrecondition || code == codes.Unimplemented || code == codes.DataLoss
}

func (c *Cluster) connect(ctx context.Context) error {
	if c.member != nil {
		return nil
	}
	m, err := c.Endpoints[c.at](ctx)
	if err == nil {
		c.member = &m
	}
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
