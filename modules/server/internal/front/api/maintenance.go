package api

import (
	"context"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/pace"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/front/authservice"
	"github.com/rungkv/rung/modules/server/internal/front/control"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
)

// Node is the part of a consensus node that operators see.
type Node interface {
	Status() consensus.Status
	Transfer(ctx context.Context, to consensus.ID) error
}

// Maintenance is etcd's Maintenance service.
type Maintenance struct {
	pb.UnimplementedMaintenanceServer

	Release  release.Binary
	State    machine.Parts
	Machine  *machine.Machine
	Dir      *datadir.Dir
	Backups  *Backups
	Node     Node
	Proposer Proposer
	// Barrier brings the local state up to date.
	Barrier func(context.Context) error
	Guard   *authservice.Guard
	Control *control.Service
	Headers Headers

	QuotaBytes int64
	// Timeout bounds a move of the leader.
	Timeout time.Duration
	// Election is the election timeout.
	Election time.Duration
}

// Status describes this member. It needs no quorum.
func (s *Maintenance) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	if _, err := s.Guard.RequireUser(ctx); err != nil {
		return nil, err
	}
	applied, node, size := s.Machine.Position().Index, s.Node.Status(), s.Machine.DatabaseSize()
	self, _ := s.State.Members.Current().Member(s.Headers.Member)
	response := &pb.StatusResponse{
		Header:           s.Headers.Now(),
		Version:          s.Release.Reported().String(),
		StorageVersion:   s.Dir.StorageVersion().String(),
		DowngradeInfo:    s.Control.DowngradeInfo(),
		Leader:           uint64(node.Leader),
		RaftTerm:         uint64(node.Term),
		RaftIndex:        uint64(max(node.Commit, applied)),
		RaftAppliedIndex: uint64(applied),
		IsLearner:        self.Learner,
		DbSize:           size.Allocated,
		DbSizeInUse:      size.InUse,
		DbSizeQuota:      s.QuotaBytes,
	}
	if node.Leader == 0 {
		response.Errors = append(response.Errors, rpctypes.ErrNoLeader.Error())
	}
	for _, a := range s.State.Alarms.All() {
		response.Errors = append(response.Errors, fmt.Sprintf("memberID:%d alarm:%s", uint64(a.Member), a.Type))
	}
	return response, nil
}

// Alarm lists, raises or disarms alarms.
func (s *Maintenance) Alarm(ctx context.Context, r *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	if r.Action != pb.AlarmRequest_GET {
		if err := s.Guard.ConfirmRoot(ctx); err != nil {
			return nil, err
		}
		response, err := propose[*pb.AlarmResponse](ctx, s.Proposer, &recordpb.Command{Op: &recordpb.Command_Alarm{Alarm: r}})
		return signed(s.Headers, response, err)
	}
	if _, err := s.Guard.RequireUser(ctx); err != nil {
		return nil, err
	}
	if err := s.Barrier(ctx); err != nil {
		return nil, err
	}
	response := s.State.Alarms.List(r.Alarm)
	response.Header = s.Headers.Now()
	return response, nil
}

// Defragment shrinks this member's files while it keeps serving.
func (s *Maintenance) Defragment(ctx context.Context, _ *pb.DefragmentRequest) (*pb.DefragmentResponse, error) {
	if err := s.Guard.RequireRoot(ctx); err != nil {
		return nil, err
	}
	if err := s.Machine.Defragment(ctx); err != nil {
		return nil, err
	}
	return new(pb.DefragmentResponse), nil
}

// HashKV hashes the history through a revision, whatever the engine or release.
func (s *Maintenance) HashKV(ctx context.Context, r *pb.HashKVRequest) (*pb.HashKVResponse, error) {
	if err := s.Guard.RequireRoot(ctx); err != nil {
		return nil, err
	}
	response, err := s.State.Keys.HashKV(ctx, r)
	return signed(s.Headers, response, err)
}

// Hash is HashKV of the whole history. A hash of the files would differ between
// members that agree.
func (s *Maintenance) Hash(ctx context.Context, _ *pb.HashRequest) (*pb.HashResponse, error) {
	whole, err := s.HashKV(ctx, new(pb.HashKVRequest))
	if err != nil {
		return nil, err
	}
	return &pb.HashResponse{Header: whole.Header, Hash: whole.Hash}, nil
}

// Snapshot streams a backup of this member's state.
func (s *Maintenance) Snapshot(_ *pb.SnapshotRequest, stream pb.Maintenance_SnapshotServer) error {
	ctx := stream.Context()
	if err := s.Guard.RequireRoot(ctx); err != nil {
		return err
	}
	// The caller is identified once, since a backup may outlast its token.
	caller, err := s.Guard.Caller(ctx)
	if err != nil {
		return err
	}
	return s.Backups.send(ctx, func() (backend.View, error) {
		view, err := s.backupView(ctx)
		if err != nil {
			return nil, err
		}
		// The view may be far newer than the state that let the caller in.
		if err := s.Guard.RequireRoot(ctx); err != nil {
			_ = view.Close() // nothing was read
			return nil, err
		}
		return s.Machine.Pacer(pace.Streaming).View(view), nil
	}, func(chunk *pb.SnapshotResponse) error {
		if err := s.State.Auth.CheckRoot(caller); err != nil {
			return err
		}
		return stream.Send(chunk)
	})
}

// MoveLeader hands this member's leadership to a voter.
func (s *Maintenance) MoveLeader(ctx context.Context, r *pb.MoveLeaderRequest) (*pb.MoveLeaderResponse, error) {
	if err := s.Guard.ConfirmRoot(ctx); err != nil {
		return nil, err
	}
	switch to := consensus.ID(r.TargetID); {
	case s.Node.Status().Leader != s.Headers.Member:
		return nil, rpctypes.ErrGRPCNotLeader
	case !slices.Contains(s.Machine.Position().Configuration.Voters, to):
		return nil, rpctypes.ErrGRPCBadLeaderTransferee
	case to != s.Headers.Member:
		moving, cancel := context.WithTimeout(ctx, s.Timeout)
		defer cancel()
		if err := s.Node.Transfer(moving, to); err != nil {
			return nil, status.Errorf(status.Code(rpctypes.ErrGRPCTimeout), "rung: member %s did not take over: %v", to, err)
		}
	}
	return &pb.MoveLeaderResponse{Header: s.Headers.Now()}, nil
}

// Downgrade validates, enables or cancels a downgrade.
func (s *Maintenance) Downgrade(ctx context.Context, r *pb.DowngradeRequest) (*pb.DowngradeResponse, error) {
	return s.Control.EtcdDowngrade(ctx, r)
}
