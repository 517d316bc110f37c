package backups

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

const (
	alicePassword = "wonderland"
	// lastKey is the last that fill writes.
	lastKey = "last"
)

// got returns a function that unwraps a result, or ends the test.
func got[T any](result T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return result
	}
}

// fill gives a cluster some of all that a backup holds. It returns the revision
// at which it compacted, which holds a deletion.
func fill(ctx context.Context, t *testing.T, c *cluster.Cluster) (compacted int64) {
	client := got(c.Client(ctx))(t)
	put := func(key, value string, options ...clientv3.OpOption) { got(client.Put(ctx, key, value, options...))(t) }

	got(client.RoleAdd(ctx, "app"))(t)
	got(client.RoleGrantPermission(ctx, "app", "app/", "app0", clientv3.PermissionType(clientv3.PermReadWrite)))(t)
	got(client.RoleGrantPermission(ctx, "app", "binary", "", clientv3.PermissionType(clientv3.PermRead)))(t)
	got(client.UserAdd(ctx, "alice", alicePassword))(t)
	got(client.UserGrantRole(ctx, "alice", "app"))(t)
	got(client.UserAddWithOptions(ctx, "robot", "", &clientv3.UserAddOptions{NoPassword: true}))(t)

	for i := range 12 {
		put(fmt.Sprint("app/", i%5), fmt.Sprint("old ", i))
	}
	compacted = got(client.Delete(ctx, "app/4"))(t).Header.Revision
	got(client.Compact(ctx, compacted, clientv3.WithCompactPhysical()))(t)

	put("app/0", "new")
	put("app/4", "again")
	put("empty", "")
	put("binary", "\x00\xff")
	put("large", strings.Repeat("compressible ", 20000))
	put(strings.Repeat("long", 10000), "a key that bbolt could not hold")
	got(client.Txn(ctx).Then(clientv3.OpPut("z", "1"), clientv3.OpDelete("app/1"), clientv3.OpPut("b", "2")).Commit())(t)

	held, revoked := got(client.Grant(ctx, 3600))(t).ID, got(client.Grant(ctx, 3600))(t).ID
	got(client.Grant(ctx, 7200))(t)
	put("leased/1", "1", clientv3.WithLease(held))
	put("leased/2", "2", clientv3.WithLease(held))
	put("leased/2", "released")
	put("leased/3", "3", clientv3.WithLease(revoked))
	got(client.Revoke(ctx, revoked))(t)
	put(lastKey, "")
	return compacted
}

// contents is what a client can learn of a filled store, a line for each fact.
type contents struct {
	Revision                    int64
	Keys, Events, Leases, Users []string
}

func read(ctx context.Context, t *testing.T, c *cluster.Cluster, compacted int64) contents {
	client := got(c.Client(ctx))(t)
	found := contents{Revision: got(client.Get(ctx, lastKey))(t).Header.Revision, Leases: readLeases(ctx, t, client), Users: readUsers(ctx, t, client)}

	_, err := client.Get(ctx, lastKey, clientv3.WithRev(compacted-1))
	require.ErrorIs(t, err, rpctypes.ErrCompacted)
	for revision := compacted; revision <= found.Revision; revision++ {
		for _, kv := range got(client.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(revision)))(t).Kvs {
			found.Keys = append(found.Keys, fmt.Sprintf("at %d: %s", revision, describe(kv)))
		}
	}

	watching, stop := context.WithCancel(ctx)
	defer stop()
	for response := range client.Watch(watching, "", clientv3.WithPrefix(), clientv3.WithRev(compacted)) {
		require.NoError(t, response.Err())
		for _, event := range response.Events {
			found.Events = append(found.Events, fmt.Sprint(event.Type, " ", describe(event.Kv)))
			if string(event.Kv.Key) == lastKey {
				return found
			}
		}
	}
	t.Fatalf("the watch ended after %d events: %v", len(found.Events), ctx.Err())
	return found
}

func readLeases(ctx context.Context, t *testing.T, client *clientv3.Client) (leases []string) {
	for _, lease := range got(client.Leases(ctx))(t).Leases {
		life := got(client.TimeToLive(ctx, lease.ID, clientv3.WithAttachedKeys()))(t)
		require.Greater(t, life.TTL, life.GrantedTTL/2)
		leases = append(leases, fmt.Sprintf("%x for %d s holds %q", lease.ID, life.GrantedTTL, life.Keys))
	}
	slices.Sort(leases)
	return leases
}

func readUsers(ctx context.Context, t *testing.T, client *clientv3.Client) (facts []string) {
	for _, user := range got(client.UserList(ctx))(t).Users {
		facts = append(facts, fmt.Sprint("user ", user, got(client.UserGet(ctx, user))(t).Roles))
	}
	for _, role := range got(client.RoleList(ctx))(t).Roles {
		permissions := got(client.RoleGet(ctx, role))(t).Perm
		if role == "root" {
			// They are not stored, and etcd 3.5 does not list them.
			permissions = nil
		}
		facts = append(facts, fmt.Sprint("role ", role, permissions))
	}
	return facts
}

// exercise checks that a restored store works: passwords, permissions, leases
// and writes.
func exercise(ctx context.Context, t *testing.T, c *cluster.Cluster, revision int64) {
	config := c.ClientConfig()
	config.Context, config.Username, config.Password = ctx, "alice", alicePassword
	alice := got(clientv3.New(config))(t)
	defer func() { _ = alice.Close() }()
	require.Equal(t, revision+1, got(alice.Put(ctx, "app/0", "restored"))(t).Header.Revision)
	_, err := alice.Put(ctx, "binary", "")
	require.ErrorIs(t, err, rpctypes.ErrPermissionDenied)

	root := got(c.Client(ctx))(t)
	lease := got(root.Get(ctx, "leased/1"))(t).Kvs[0].Lease
	got(root.Revoke(ctx, clientv3.LeaseID(lease)))(t)
	left := got(root.Get(ctx, "leased/", clientv3.WithPrefix()))(t).Kvs
	require.Len(t, left, 1)
	require.Equal(t, "leased/2", string(left[0].Key))
}

// describe stays short for a long key or value.
func describe(kv *mvccpb.KeyValue) string {
	return fmt.Sprintf("%.20q (%.4x) = %.20q (%.4x), created %d, changed %d, version %d, lease %x",
		kv.Key, sha256.Sum256(kv.Key), kv.Value, sha256.Sum256(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease)
}
