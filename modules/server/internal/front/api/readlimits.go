package api

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
	"github.com/rungkv/rung/modules/server/internal/front/clientport"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	// A read of up to freeReadBytes is not counted. Larger ones share one of two
	// budgets, so that a page of a list never waits behind a whole one.
	freeReadBytes   = 64 << 10
	largeReadBytes  = 16 << 20
	readBudget      = 256 << 20
	largeReadBudget = 512 << 20
	// maxReadBytes is above any response that gRPC could send.
	maxReadBytes = 4 << 30

	maxRangeStreams = 256
	maxWaitingReads = 8192

	// sendPatience is how long a response counts while its client does not take it.
	// Otherwise one frozen client would stop the large reads of all.
	sendPatience = 30 * time.Second
)

var errReadTooLarge = status.Errorf(codes.ResourceExhausted,
	"rung: the read needs more than %d GiB of memory; read it in pages, or with RangeStream", maxReadBytes>>30)

// ReadLimits bounds the memory that reads hold, from their start until their
// responses are sent. A read that finds too little waits, and starts again.
type ReadLimits struct{ reads, largeReads, streams *limit.Queue }

// NewReadLimits returns the limits of one member.
func NewReadLimits() *ReadLimits {
	return &ReadLimits{
		reads:      limit.NewQueue("read_bytes", readBudget, maxWaitingReads),
		largeReads: limit.NewQueue("large_read_bytes", largeReadBudget, maxWaitingReads),
		streams:    limit.NewQueue("range_streams", maxRangeStreams, maxWaitingReads),
	}
}

// Collectors returns the limits' metrics.
func (l *ReadLimits) Collectors() []prometheus.Collector {
	return []prometheus.Collector{l.reads, l.largeReads, l.streams}
}

// Unary is the innermost grpc.UnaryServerInterceptor. Only the server's codec
// can send what it returns.
func (l *ReadLimits) Unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	txn, isTxn := request.(*pb.TxnRequest)
	if info.FullMethod != pb.KV_Range_FullMethodName && (!isTxn || !mvcc.IsReadOnly(txn)) {
		return handler(ctx, request)
	}
	a := &allowance{limits: l, granted: freeReadBytes}
	for ctx := mvcc.WithAllowance(ctx, a); ; {
		response, err := handler(ctx, request)
		if err == nil && a.from != nil {
			return heldResponse{response.(proto.Message), a.releaseSoon(ctx)}, nil
		}
		a.release()
		short, isShort := errors.AsType[*mvcc.AllowanceError](err)
		if !isShort {
			return response, err
		}
		if err := a.await(ctx, a.used+short.Lacking); err != nil {
			return nil, err
		}
	}
}

// Stream is a grpc.StreamServerInterceptor. A range stream holds a chunk or two
// at a time, so only the streams are counted.
func (l *ReadLimits) Stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if info.FullMethod == pb.KV_RangeStream_FullMethodName {
		if err := l.streams.Acquire(stream.Context(), 1); err != nil {
			return err
		}
		defer l.streams.Release(1)
	}
	return handler(service, stream)
}

// allowance is one read's [mvcc.Allowance].
type allowance struct {
	limits        *ReadLimits
	used, granted int64
	// held is what the read has from a budget. A read that is larger than its
	// budget holds all of it.
	held int64
	from *limit.Queue
}

// grantFor returns what to grant a read that needs some bytes, with room to
// grow, and what to hold for that.
func (l *ReadLimits) grantFor(need int64) (granted, held int64, from *limit.Queue) {
	if granted, from = min(need+need/4, maxReadBytes), l.reads; granted > largeReadBytes {
		from = l.largeReads
	}
	return granted, min(granted, from.Max()), from
}

func (a *allowance) Take(bytes int64) bool {
	if need := a.used + bytes; need > a.granted && (need > maxReadBytes || !a.grow(need)) {
		return false
	}
	a.used += bytes
	return true
}

func (a *allowance) grow(need int64) bool {
	granted, held, from := a.limits.grantFor(need)
	if from != a.from {
		if !from.TryAcquire(held) {
			return false
		}
		a.release()
	} else if held > a.held && !from.TryAcquire(held-a.held) {
		return false
	}
	a.granted, a.held, a.from = granted, held, from
	return true
}

// await starts the allowance again, once a budget has room for need. It must hold
// nothing meanwhile, or reads could wait for each other.
func (a *allowance) await(ctx context.Context, need int64) error {
	if need > maxReadBytes {
		return errReadTooLarge
	}
	granted, held, from := a.limits.grantFor(need)
	err := from.Acquire(ctx, held)
	if err == nil {
		a.used, a.granted, a.held, a.from = 0, granted, held, from
	}
	return err
}

func (a *allowance) release() {
	if a.from != nil {
		a.from.Release(a.held)
		a.held, a.from = 0, nil
	}
}

// releaseSoon releases the allowance when the returned function is called, when
// sendPatience has passed, or when the call's connection ends, whichever is first.
func (a *allowance) releaseSoon(call context.Context) func() {
	sending, sent := context.WithTimeout(clientport.Connection(call), sendPatience)
	context.AfterFunc(sending, a.release)
	return sent
}
