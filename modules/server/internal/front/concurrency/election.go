package concurrency

import (
	"bytes"
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/front/concurrency/concurrencypb"
)

var (
	errNotLeader   = status.Error(codes.Unknown, "election: not leader")
	errNoLeader    = status.Error(codes.Unknown, "election: no leader")
	errNoLeaderKey = status.Error(codes.Unknown, `"leader" field must be provided`)
)

// Campaign waits until the client leads an election.
func (s *Service) Campaign(ctx context.Context, req *concurrencypb.CampaignRequest) (*concurrencypb.CampaignResponse, error) {
	p, err := s.join(ctx, req.Name, req.Lease, req.Value)
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(p.value, req.Value) {
		if _, err := s.Proclaim(ctx, &concurrencypb.ProclaimRequest{Leader: p.LeaderKey, Value: req.Value}); err != nil {
			return nil, err
		}
	}
	if _, err := s.waitTurn(ctx, p, errNotLeader); err != nil {
		return nil, err
	}
	return &concurrencypb.CampaignResponse{Header: p.header, Leader: p.LeaderKey}, nil
}

// Proclaim changes the leader's value without another election.
func (s *Service) Proclaim(ctx context.Context, req *concurrencypb.ProclaimRequest) (*concurrencypb.ProclaimResponse, error) {
	leader := req.Leader
	if leader == nil {
		return nil, errNoLeaderKey
	}
	put := putOp(leader.Key, req.Value, leader.Lease)
	if leader.Lease == 0 {
		// A key that lost its lease would lead for ever.
		put.GetRequestPut().IgnoreLease = true
	}
	resp, err := s.kv.Txn(ctx, &pb.TxnRequest{Compare: createdAt(leader.Key, leader.Rev), Success: []*pb.RequestOp{put}})
	if err != nil {
		return nil, err
	}
	if !resp.Succeeded {
		return nil, errNotLeader
	}
	return &concurrencypb.ProclaimResponse{Header: resp.Header}, nil
}

// Resign ends a leadership, if it has not ended already.
func (s *Service) Resign(ctx context.Context, req *concurrencypb.ResignRequest) (*concurrencypb.ResignResponse, error) {
	if req.Leader == nil {
		return nil, errNoLeaderKey
	}
	resp, err := s.leave(ctx, req.Leader)
	if err != nil {
		return nil, err
	}
	return &concurrencypb.ResignResponse{Header: resp.Header}, nil
}

// Leader returns the present leader's key and value.
func (s *Service) Leader(ctx context.Context, req *concurrencypb.LeaderRequest) (*concurrencypb.LeaderResponse, error) {
	head, err := s.kv.Range(ctx, lineOf(req.Name).head())
	if err != nil {
		return nil, err
	}
	if len(head.Kvs) == 0 {
		return nil, errNoLeader
	}
	return &concurrencypb.LeaderResponse{Header: head.Header, Kv: head.Kvs[0]}, nil
}

// Observe sends the leader's value, and each later one, until ctx ends or the
// client may no longer read them.
func (s *Service) Observe(ctx context.Context, req *concurrencypb.LeaderRequest, send func(*concurrencypb.LeaderResponse) error) error {
	l := lineOf(req.Name)
	return s.whilePermitted(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{rangeOp(l.head())}}, func(ctx context.Context, check func() error) error {
		return s.observe(ctx, l, observer{await: s.await, check: check, send: send})
	})
}

func (s *Service) observe(ctx context.Context, l line, o observer) error {
	for {
		head, err := s.kv.Range(ctx, l.head())
		if err == nil {
			err = o.follow(ctx, l, head)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil && !errors.Is(err, rpctypes.ErrGRPCCompacted) {
			return err
		}
	}
}

// observer is one Observe stream.
type observer struct {
	await Await
	// check fails once the client may not read the line.
	check func() error
	send  func(*concurrencypb.LeaderResponse) error
	// last keeps a value from being sent twice after a compaction.
	last *mvccpb.KeyValue
}

// follow sends the values of the line's leader, or of its first if it has none,
// and returns when that leader is gone.
func (o *observer) follow(ctx context.Context, l line, head *pb.RangeResponse) error {
	var leader []byte
	if len(head.Kvs) > 0 {
		leader = head.Kvs[0].Key
		if err := o.report(head.Header, head.Kvs[0]); err != nil {
			return err
		}
	}
	for seen := head.Header.Revision; ; {
		events, err := o.await(ctx, l.start, l.end, seen+1)
		if err != nil {
			return err
		}
		for _, event := range events {
			seen = event.Kv.ModRevision
			if leader == nil {
				leader = event.Kv.Key
			}
			if !bytes.Equal(event.Kv.Key, leader) {
				continue
			}
			if event.Type == mvccpb.Event_DELETE {
				return nil
			}
			header := proto.CloneOf(head.Header)
			header.Revision = seen
			if err := o.report(header, event.Kv); err != nil {
				return err
			}
		}
	}
}

func (o *observer) report(header *pb.ResponseHeader, kv *mvccpb.KeyValue) error {
	if proto.Equal(kv, o.last) {
		return nil
	}
	if err := o.check(); err != nil {
		return err
	}
	o.last = kv
	return o.send(&concurrencypb.LeaderResponse{Header: header, Kv: kv})
}
