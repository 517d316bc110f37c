package mover

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/trail"
)

// etcdRequest is a call that only one member of etcd can answer. With no field set it asks
// for etcd's leader.
type etcdRequest struct {
	Defragment bool   `json:"defragment,omitempty"`
	MoveLeader uint64 `json:"move_leader,omitempty,string"`
}

// etcdOnNode is the etcd of any node, for making room. What the whole of etcd answers goes
// through the leader's own.
type etcdOnNode struct {
	trail.FullMember
	peers *Peers
	id    consensus.ID
}

func (e etcdOnNode) ask(ctx context.Context, r etcdRequest) (leader uint64, err error) {
	answer, err := e.peers.call(ctx, e.id, request{Etcd: &r})
	if err == nil && answer.Message != "" {
		err = errors.New(answer.Message)
	}
	if err != nil {
		return 0, fmt.Errorf("the etcd of member %s: %w", e.id, err)
	}
	return answer.EtcdLeader, nil
}

func (e etcdOnNode) Status(ctx context.Context) (*pb.StatusResponse, error) {
	leader, err := e.ask(ctx, etcdRequest{})
	return &pb.StatusResponse{Header: &pb.ResponseHeader{MemberId: uint64(e.id)}, Leader: leader}, err
}

func (e etcdOnNode) Defragment(ctx context.Context) error {
	_, err := e.ask(ctx, etcdRequest{Defragment: true})
	return err
}

func (e etcdOnNode) MoveLeader(ctx context.Context, to uint64) error {
	_, err := e.ask(ctx, etcdRequest{MoveLeader: to})
	return err
}

// onEveryNode returns each node's etcd, given the one on this node.
func (p *Peers) onEveryNode(own trail.FullMember) (all []trail.FullMember) {
	for _, m := range p.local.Parts.Members.Current().Members {
		all = append(all, etcdOnNode{own, p, m.ID})
	}
	return all
}

func (p *passing) answerForEtcd(ctx context.Context, r etcdRequest) reply {
	m, err := p.etcd()
	if err != nil {
		return replyOf(err)
	}
	switch m = p.gate.WhileClosed(p.local.State(), m); {
	case r.Defragment:
		return replyOf(m.Defragment(ctx))
	case r.MoveLeader != 0:
		return replyOf(m.MoveLeader(ctx, r.MoveLeader))
	}
	status, err := m.Status(ctx)
	answer := replyOf(err)
	answer.EtcdLeader = status.GetLeader()
	return answer
}
