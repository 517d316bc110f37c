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
	o := &observer{Service: s, line: lineOf(req.Name), send: send}
	return s.whilePermitted(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{rangeOp(o.line.head())}}, o.observe)
}

// observer is one Observe stream.
type observer struct {
	*Service
	line line
	// check fails once the client may not read the line.
	check func() error
	send  func(*concurrencypb.LeaderResponse) error
	// last keeps a value from being sent twice after a compaction.
	last *mvccpb.KeyValue
	// seen has the revision up to which the leader has been followed, and is nil between leaders.
	seen *pb.ResponseHeader
	// leader is nil while the line is empty.
	leader []byte
}

// observe goes on from where an earlier call of it has stopped.
func (o *observer) observe(ctx context.Context, check func() error) error {
	o.check = check
	for {
		step := o.follow
		if o.seen == nil {
			step = o.findLeader
		}
		err := step(ctx)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, rpctypes.ErrGRPCCompacted):
			o.seen = nil
		case err != nil:
			return err
		}
	}
}

func (o *observer) findLeader(ctx context.Context) error {
	head, err := o.kv.Range(ctx, o.line.head())
	if err != nil {
		return err
	}
	o.leader = nil
	if len(head.Kvs) > 0 {
		o.leader = head.Kvs[0].Key
		if err := o.report(head.Header, head.Kvs[0]); err != nil {
			return err
		}
	}
	o.seen = head.Header
	return nil
}

// follow sends the next values of the line's leader, or of its first if it has none.
func (o *observer) follow(ctx context.Context) error {
	events, err := o.await(ctx, o.line.start, o.line.end, o.seen.Revision+1)
	if err != nil {
		return err
	}
	for _, event := range events {
		header := proto.CloneOf(o.seen)
		header.Revision = event.Kv.ModRevision
		if o.leader == nil {
			o.leader = event.Kv.Key
		}
		if bytes.Equal(event.Kv.Key, o.leader) {
			if event.Type == mvccpb.Event_DELETE {
				o.seen = nil
				return nil
			}
			if err := o.report(header, event.Kv); err != nil {
				return err
			}
		}
		o.seen = header
	}
	return nil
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
