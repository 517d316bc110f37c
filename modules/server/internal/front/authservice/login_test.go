package authservice

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// noQuorum is a barrier that gives up after a minute.
type noQuorum struct{}

func (noQuorum) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(time.Minute):
		return rpctypes.ErrGRPCTimeout
	}
}

func TestALoginWithoutAQuorumNamesTheOfflineBackupInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Config{Guard: &Guard{cfg: GuardConfig{Barrier: noQuorum{}}}})
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		_, err := s.Authenticate(ctx, new(pb.AuthenticateRequest))
		if ctx.Err() != nil || status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "rung snapshot save") {
			t.Errorf("got %v, and the caller's context has %v", err, ctx.Err())
		}
		wantErr(t, errOf(s.Authenticate(t.Context(), new(pb.AuthenticateRequest))), rpctypes.ErrGRPCTimeout)
	})
}
