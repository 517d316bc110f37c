package authservice

import (
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/state/backup"
)

func TestWhatABackupCannotHoldIsNotProposed(t *testing.T) {
	c, ctx := newCluster(t, "simple"), t.Context()
	m := c.join()
	grant := func(letter string, size int) error {
		perm := permission(authpb.Permission_READ, strings.Repeat(letter, size), "")
		return errOf(m.RoleGrantPermission(ctx, &pb.AuthRoleGrantPermissionRequest{Name: "app", Perm: perm}))
	}
	must(t, errOf(m.RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: "app"})))
	must(t, errOf(m.UserAdd(ctx, &pb.AuthUserAddRequest{Name: "alice"})))
	must(t, grant("a", 1<<20))

	proposed, long := c.length(), strings.Repeat("n", backup.MaxNameBytes+1)
	for i, err := range []error{
		errOf(m.UserAdd(ctx, &pb.AuthUserAddRequest{Name: long})),
		errOf(m.RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: long})),
		errOf(m.UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: "alice", Role: strings.Repeat("r", backup.MaxGrantBytes)})),
		grant("b", backup.MaxGrantBytes-1<<20),
	} {
		if status.Code(err) != codes.InvalidArgument || c.length() != proposed {
			t.Errorf("request %d got %.200v", i, err)
		}
	}
}
