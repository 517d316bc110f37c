// Package concurrency serves etcd's Lock and Election APIs, over gRPC and JSON.
//
// Both are a line of keys. A client joins by creating NAME/LEASE, with the lease
// in hexadecimal, and is first once every older key under NAME/ is gone. etcd's
// client library keeps the same line, so the two kinds of client exclude each
// other. The package has no state, and no rights of its own: every step is an
// ordinary request in the client's context.
package concurrency

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/front/concurrency/concurrencypb"
)

// sessionTTL is the life in seconds of the lease of a client that names none.
const sessionTTL = 60

// KV is the part of the KV service that locks and elections use.
type KV interface {
	Range(context.Context, *pb.RangeRequest) (*pb.RangeResponse, error)
	DeleteRange(context.Context, *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error)
	Txn(context.Context, *pb.TxnRequest) (*pb.TxnResponse, error)
}

// Leases is the part of the Lease service that they use.
type Leases interface {
	LeaseGrant(context.Context, *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error)
}

// Await waits until a range has changed at or after a revision, and returns the
// events of one or more whole revisions, starting with the first. It returns
// rpctypes.ErrGRPCCompacted if those are gone. It checks no permission.
type Await func(ctx context.Context, key, rangeEnd []byte, from int64) ([]*mvccpb.Event, error)

// WhilePermitted runs wait for as long as the client may run the transaction needs.
// It then ends the context of wait, and returns the refusal, which check returns
// without delay. It may also end that context and run wait again, which loses nothing.
type WhilePermitted func(ctx context.Context, needs *pb.TxnRequest, wait func(ctx context.Context, check func() error) error) error

// Service is etcd's Lock and Election APIs.
type Service struct {
	kv             KV
	leases         Leases
	await          Await
	whilePermitted WhilePermitted
}

// NewService returns the two APIs. The services that it is given check the
// permissions of the client in each context.
func NewService(kv KV, leases Leases, await Await, whilePermitted WhilePermitted) *Service {
	return &Service{kv: kv, leases: leases, await: await, whilePermitted: whilePermitted}
}

// line is the range of keys under a name.
type line struct {
	start, end []byte
}

func lineOf(name []byte) line {
	return line{start: slices.Concat(name, []byte{'/'}), end: slices.Concat(name, []byte{'/' + 1})}
}

// head asks for the oldest key.
func (l line) head() *pb.RangeRequest {
	return &pb.RangeRequest{Key: l.start, RangeEnd: l.end, Limit: 1, SortTarget: pb.RangeRequest_CREATE, SortOrder: pb.RangeRequest_ASCEND}
}

// ahead asks for the newest key that was created before a revision.
func (l line) ahead(revision int64) *pb.RangeRequest {
	return &pb.RangeRequest{
		Key: l.start, RangeEnd: l.end, Limit: 1, KeysOnly: true, MaxCreateRevision: revision - 1,
		SortTarget: pb.RangeRequest_CREATE, SortOrder: pb.RangeRequest_DESCEND,
	}
}

// place is a client's key in a line.
type place struct {
	*concurrencypb.LeaderKey
	// header is that of the transaction that found or made the key, and value
	// what the key then held.
	header *pb.ResponseHeader
	value  []byte
	first  bool
}

// join takes a place in a line, or finds the one that the lease already has.
func (s *Service) join(ctx context.Context, name []byte, lease int64, value []byte) (place, error) {
	if lease == 0 {
		granted, err := s.leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: sessionTTL})
		if err != nil {
			return place{}, err
		}
		lease = granted.ID
	}
	l := lineOf(name)
	key := fmt.Appendf(nil, "%s%x", l.start, lease)
	resp, err := s.kv.Txn(ctx, &pb.TxnRequest{
		Compare: createdAt(key, 0),
		Success: []*pb.RequestOp{putOp(key, value, lease), rangeOp(l.head())},
		Failure: []*pb.RequestOp{rangeOp(&pb.RangeRequest{Key: key}), rangeOp(l.head())},
	})
	if err != nil {
		return place{}, err
	}
	p := place{LeaderKey: &concurrencypb.LeaderKey{Name: name, Key: key, Rev: resp.Header.Revision, Lease: lease}, header: resp.Header, value: value}
	if !resp.Succeeded {
		existing := resp.Responses[0].GetResponseRange().Kvs[0]
		p.Rev, p.value = existing.CreateRevision, existing.Value
	}
	p.first = resp.Responses[1].GetResponseRange().Kvs[0].CreateRevision == p.Rev
	return p, nil
}

// waitTurn waits until a place is first, and returns a header of that moment. It
// returns lost if the key is gone by then. After any failure the place is left,
// so that those behind it do not wait for its lease.
func (s *Service) waitTurn(ctx context.Context, p place, lost error) (*pb.ResponseHeader, error) {
	if p.first {
		return p.header, nil
	}
	var own *pb.RangeResponse
	needs := &pb.TxnRequest{Success: []*pb.RequestOp{rangeOp(lineOf(p.Name).head()), putOp(p.Key, nil, 0)}}
	err := s.whilePermitted(ctx, needs, func(ctx context.Context, _ func() error) error { return s.waitForThoseAhead(ctx, p) })
	if err == nil {
		own, err = s.kv.Range(ctx, &pb.RangeRequest{Key: p.Key})
	}
	if err != nil {
		// If this fails too, the lease ends the place.
		_, _ = s.leave(context.WithoutCancel(ctx), p.LeaderKey)
		return nil, err
	}
	if len(own.Kvs) == 0 || own.Kvs[0].CreateRevision != p.Rev {
		return nil, lost
	}
	return own.Header, nil
}

// waitForThoseAhead watches only the next key, so a release wakes one client.
func (s *Service) waitForThoseAhead(ctx context.Context, p place) error {
	for {
		ahead, err := s.kv.Range(ctx, lineOf(p.Name).ahead(p.Rev))
		if err != nil || len(ahead.Kvs) == 0 {
			return err
		}
		_, err = s.await(ctx, ahead.Kvs[0].Key, nil, ahead.Header.Revision+1)
		if err != nil && !errors.Is(err, rpctypes.ErrGRPCCompacted) {
			return err
		}
	}
}

// leave deletes a place's key, unless it has since been made anew.
func (s *Service) leave(ctx context.Context, p *concurrencypb.LeaderKey) (*pb.TxnResponse, error) {
	remove := &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: p.Key}}}
	return s.kv.Txn(ctx, &pb.TxnRequest{Compare: createdAt(p.Key, p.Rev), Success: []*pb.RequestOp{remove}})
}

func createdAt(key []byte, revision int64) []*pb.Compare {
	return []*pb.Compare{{
		Key: key, Target: pb.Compare_CREATE, Result: pb.Compare_EQUAL,
		TargetUnion: &pb.Compare_CreateRevision{CreateRevision: revision},
	}}
}

func putOp(key, value []byte, lease int64) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: key, Value: value, Lease: lease}}}
}

func rangeOp(req *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: req}}
}
