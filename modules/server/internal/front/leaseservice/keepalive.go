package leaseservice

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/leasekeeper"
)

const (
	// renewalBatch bounds the renewals that wait on one stream. They share a trip to
	// the leader and a read barrier, since a client sends all its leases down one
	// stream.
	renewalBatch = 512
	// orderPatience is how long a deferred renewal holds up those behind it.
	orderPatience = 200 * time.Millisecond
)

// keepAlive is one stream of renewals.
type keepAlive struct {
	*Service
	stream etcdserverpb.Lease_LeaseKeepAliveServer

	// deferring waits for the goroutines that renew deferred leases. Those that
	// outlast orderPatience are counted in overtaken, and report to late. A stream
	// can add one only that often, and each ends with the request timeout.
	deferring sync.WaitGroup
	overtaken int
	late      chan renewals
}

// renewals is the leader's answer about some leases.
type renewals struct {
	// header was taken before the answer, so the leases were alive at its revision.
	header *etcdserverpb.ResponseHeader
	ids    []int64
	ttls   []leasekeeper.TTL
	err    error
}

// LeaseKeepAlive renews leases, and answers with a TTL of zero for one that does
// not exist. It answers in order, unless a lease has to wait for a busy apply. When
// the stream's context ends it returns the cause.
func (s *Service) LeaseKeepAlive(stream etcdserverpb.Lease_LeaseKeepAliveServer) error {
	k := &keepAlive{Service: s, stream: stream, late: make(chan renewals)}
	defer k.deferring.Wait()
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()

	// Only returning from the handler interrupts Recv, so this goroutine cannot
	// be awaited here. It touches nothing but the stream and these variables.
	requests := make(chan []int64, 1)
	var recvErr error
	go func() {
		defer close(requests)
		recvErr = receive(ctx, stream, requests)
	}()

	for incoming := requests; incoming != nil || k.overtaken > 0; {
		var err error
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case r := <-k.late:
			k.overtaken--
			err = k.send(r)
		case ids, open := <-incoming:
			if !open {
				incoming, err = nil, recvErr
				break
			}
			err = k.renew(ctx, ids)
		}
		if err != nil {
			return causeOr(ctx, err)
		}
	}
	return nil
}

// receive adds each request to the batch that waits in requests, which has room for one.
func receive(ctx context.Context, stream etcdserverpb.Lease_LeaseKeepAliveServer, requests chan []int64) error {
	for {
		req, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return causeOr(ctx, err)
		}
		var batch []int64
		select {
		case batch = <-requests:
		default:
		}
		if len(batch) == renewalBatch {
			requests <- batch
			batch = nil
		}
		select {
		case requests <- append(batch, req.ID):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// renew answers a batch up to the first lease that the caller may not renew.
func (k *keepAlive) renew(ctx context.Context, ids []int64) error {
	caller, err := k.cfg.RequireUser(ctx)
	if err != nil {
		return err
	}
	var denied error
	for i, id := range ids {
		if denied = k.cfg.Permissions.CheckLeaseWrite(caller, id, k.cfg.Keys); denied != nil {
			ids = ids[:i]
			break
		}
	}
	if len(ids) == 0 {
		return denied
	}

	r := renewals{header: k.cfg.Header(), ids: ids}
	if r.ttls, r.err = k.cfg.Keeper.RenewPromptly(ctx, ids); slices.Contains(r.ttls, leasekeeper.Deferred) {
		k.renewDeferred(ctx, &r)
	}
	return cmp.Or(k.send(r), denied)
}

// renewDeferred fills in the deferred answers of r if they come soon, and
// otherwise leaves them to be sent late.
func (k *keepAlive) renewDeferred(ctx context.Context, r *renewals) {
	deferred := renewals{header: r.header}
	for i, id := range r.ids {
		if r.ttls[i] == leasekeeper.Deferred {
			deferred.ids = append(deferred.ids, id)
		}
	}
	inOrder, overtaken := make(chan renewals), make(chan struct{})
	k.deferring.Go(func() {
		deferred.ttls, deferred.err = k.cfg.Keeper.Renew(ctx, deferred.ids)
		select {
		case inOrder <- deferred:
		case <-overtaken:
			select {
			case k.late <- deferred:
			case <-ctx.Done():
			}
		}
	})

	select {
	case answer := <-inOrder:
		r.err = answer.err
		for _, ttl := range answer.ttls {
			r.ttls[slices.Index(r.ttls, leasekeeper.Deferred)] = ttl
		}
	case <-time.After(orderPatience):
		k.overtaken++
		close(overtaken)
	}
}

// send answers the renewals that are not deferred.
func (k *keepAlive) send(r renewals) error {
	if r.err != nil {
		return r.err
	}
	for i, ttl := range r.ttls {
		if ttl == leasekeeper.Deferred {
			continue
		}
		if err := k.stream.Send(&etcdserverpb.LeaseKeepAliveResponse{Header: r.header, ID: r.ids[i], TTL: ttl.Granted}); err != nil {
			return err
		}
	}
	return nil
}

// causeOr prefers the reason for which ctx ended to an error that follows from it.
func causeOr(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}
