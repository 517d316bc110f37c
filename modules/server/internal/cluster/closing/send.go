package closing

import (
	"context"
	"crypto/rand"
	"fmt"
	"reflect"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

const (
	// inFlight bounds the requests that are under way at once.
	inFlight = 16
	// undoTimeout bounds the deletion of a user whose password could not be set.
	undoTimeout = 2 * time.Second
)

// Send makes one change, and returns the source's own errors unchanged. A UserAdd
// without a Password takes two requests, and raises the auth revision by two.
func Send(ctx context.Context, conn grpc.ClientConnInterface, cmd *recordpb.AuthCommand) error {
	client := pb.NewAuthClient(conn)
	made, err := send(ctx, client, cmd)
	if err != nil && made > 0 {
		// A caller that tried again would be told that the user exists, and take its
		// password to be set.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
		defer cancel()
		_, _ = send(ctx, client, userDelete(cmd.GetUserAdd().GetName())) // the first error says more
	}
	return err
}

// send returns by how much it has raised the auth revision.
func send(ctx context.Context, client pb.AuthClient, cmd *command) (made uint64, err error) {
	switch op := cmd.GetOp().(type) {
	case *recordpb.AuthCommand_Enable:
		_, err = client.AuthEnable(ctx, op.Enable)
		return 0, err
	case *recordpb.AuthCommand_Disable:
		_, err = client.AuthDisable(ctx, op.Disable)
	case *recordpb.AuthCommand_UserAdd:
		if op.UserAdd.GetPassword() == "" && !op.UserAdd.GetOptions().GetNoPassword() {
			return addWithHash(ctx, client, op.UserAdd)
		}
		_, err = client.UserAdd(ctx, op.UserAdd)
	case *recordpb.AuthCommand_UserDelete:
		_, err = client.UserDelete(ctx, op.UserDelete)
	case *recordpb.AuthCommand_UserChangePassword:
		_, err = client.UserChangePassword(ctx, op.UserChangePassword)
	case *recordpb.AuthCommand_UserGrantRole:
		_, err = client.UserGrantRole(ctx, op.UserGrantRole)
	case *recordpb.AuthCommand_UserRevokeRole:
		_, err = client.UserRevokeRole(ctx, op.UserRevokeRole)
	case *recordpb.AuthCommand_RoleAdd:
		_, err = client.RoleAdd(ctx, op.RoleAdd)
	case *recordpb.AuthCommand_RoleDelete:
		_, err = client.RoleDelete(ctx, op.RoleDelete)
	case *recordpb.AuthCommand_RoleGrantPermission:
		_, err = client.RoleGrantPermission(ctx, op.RoleGrantPermission)
	case *recordpb.AuthCommand_RoleRevokePermission:
		_, err = client.RoleRevokePermission(ctx, op.RoleRevokePermission)
	default:
		err = fmt.Errorf("etcd's API has no request for the auth command %T", op)
	}
	if err != nil {
		return 0, err
	}
	return 1, nil
}

// addWithHash adds the user with a password that nobody knows, because etcd's UserAdd
// ignores a hash and would accept the empty password instead.
func addWithHash(ctx context.Context, client pb.AuthClient, add *pb.AuthUserAddRequest) (made uint64, err error) {
	if _, err := client.UserAdd(ctx, &pb.AuthUserAddRequest{Name: add.GetName(), Password: rand.Text(), Options: add.GetOptions()}); err != nil {
		return 0, err
	}
	if _, err := client.UserChangePassword(ctx, &pb.AuthUserChangePasswordRequest{Name: add.GetName(), HashedPassword: add.GetHashedPassword()}); err != nil {
		return 1, err
	}
	return 2, nil
}

// sendAll sends neighbours of one kind concurrently, and the kinds in order.
func sendAll(ctx context.Context, client pb.AuthClient, cmds []*command) (made uint64, err error) {
	for len(cmds) > 0 {
		n := 1
		for n < len(cmds) && reflect.TypeOf(cmds[n].GetOp()) == reflect.TypeOf(cmds[0].GetOp()) {
			n++
		}
		counts := make([]uint64, n)
		err := concurrently(n, func(i int) (err error) {
			counts[i], err = send(ctx, client, cmds[i])
			return err
		})
		if err != nil {
			return made, err
		}
		for _, count := range counts {
			made += count
		}
		cmds = cmds[n:]
	}
	return made, nil
}

// concurrently starts no call after one has failed. It lets those under way finish,
// because a request that is cancelled may still arrive, after the next step's.
func concurrently(n int, call func(i int) error) error {
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(inFlight)
	for i := 0; i < n && failed.Err() == nil; i++ {
		group.Go(func() error {
			if failed.Err() != nil {
				return nil
			}
			return call(i)
		})
	}
	return group.Wait()
}
