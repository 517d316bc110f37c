package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// otherCalls are the calls that have no trial of their own. Those that read come first,
// so that each system has the same history for them.
var otherCalls = slices.Concat(readCalls, leaseCalls, clusterCalls, writeCalls, httpCalls, []workload{oldPages(12)})

// otherKey is outside the keys that the reads count.
func otherKey() string { return fmt.Sprintf("/other/%d", rand.N(1000)) }

// answered drops a response.
func answered[R any](_ R, err error) error { return err }

// list is a read of all the keys of [rig.stock].
func list(name string, returned int, options ...clientv3.OpOption) workload {
	options = append(options, clientv3.WithPrefix())
	return workload{name: name, clients: 3, prepare: stocked(func(r *rig, ctx context.Context, client int) error {
		return r.get(ctx, client, prefix, returned, keyCount, options...)
	})}
}

var readCalls = []workload{
	{name: "Serializable get", clients: someClients, prepare: stocked(func(r *rig, ctx context.Context, client int) error {
		return r.get(ctx, client, key(rand.N(keyCount)), 1, 1, clientv3.WithSerializable())
	})},
	{name: "Lone get", clients: 1, prepare: gets.prepare},
	{name: "Get of an absent key", clients: someClients, prepare: stocked(func(r *rig, ctx context.Context, client int) error {
		return r.get(ctx, client, key(rand.N(keyCount))+"/", 0, 0)
	})},
	{name: "List of 10", clients: someClients, prepare: stocked(func(r *rig, ctx context.Context, client int) error {
		from := rand.N(keyCount - 10)
		return r.get(ctx, client, key(from), 10, 10, clientv3.WithRange(key(from+10)))
	})},
	list("List of 20,000", keyCount),
	list("List of 20,000 names", keyCount, clientv3.WithKeysOnly()),
	list("Count of 20,000", 0, clientv3.WithCountOnly()),
	list("Newest of 20,000", 1, clientv3.WithLastRev()...),
	{name: "RangeStream of 20,000", clients: 3, prepare: stocked(func(r *rig, ctx context.Context, client int) error {
		return stream(ctx, r.client(client), keyCount)
	})},
	{name: "Transaction of 10 gets", clients: someClients, prepare: stocked(func(r *rig, ctx context.Context, client int) error {
		var reads [10]clientv3.Op
		for i := range reads {
			reads[i] = clientv3.OpGet(key(rand.N(keyCount)))
		}
		return answered(r.client(client).Txn(ctx).Then(reads[:]...).Commit())
	})},
	{name: "Hash of 20,000", clients: 1, prepare: stocked(func(r *rig, ctx context.Context, client int) error {
		return answered(pb.NewMaintenanceClient(r.client(client).ActiveConnection()).HashKV(ctx, new(pb.HashKVRequest)))
	})},
	{name: "Get of 100 KB", clients: fewClients, prepare: func(ctx context.Context, r *rig) (traffic, error) {
		const values = 100
		name := func(n int) string { return fmt.Sprintf("/large/%d", n) }
		var err error
		for n := 0; n < values && err == nil; n++ {
			_, err = r.client(n).Put(ctx, name(n), randomValue(largeSize))
		}
		return traffic{send: func(ctx context.Context, client int) error { return r.get(ctx, client, name(rand.N(values)), 1, 1) }}, err
	}},
	{name: "Watch created and cancelled", clients: someClients, prepare: unprepared(func(r *rig, ctx context.Context, client int) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		if created := <-r.client(client).Watch(ctx, otherKey(), clientv3.WithCreatedNotify()); !created.Created {
			return errors.Join(errors.New("a watch was not created"), created.Err())
		}
		return nil
	})},
}

var leaseCalls = []workload{
	{name: "Lease renewal on an open stream", clients: someClients, prepare: func(ctx context.Context, r *rig) (traffic, error) {
		ctx, closeAll := context.WithCancel(ctx)
		var streams [someClients]pb.Lease_LeaseKeepAliveClient
		renewing, err := leased(func(r *rig, _ context.Context, client int, lease clientv3.LeaseID) (err error) {
			if streams[client] == nil {
				if streams[client], err = pb.NewLeaseClient(r.client(client).ActiveConnection()).LeaseKeepAlive(ctx); err != nil {
					return err
				}
			}
			if err := streams[client].Send(&pb.LeaseKeepAliveRequest{ID: int64(lease)}); err != nil {
				return err
			}
			renewed, err := streams[client].Recv()
			return errors.Join(err, expectRenewed(renewed.GetTTL()))
		})(ctx, r)
		renewing.finish = func(context.Context) error { closeAll(); return nil }
		return renewing, err
	}},
	{name: "Lease's time to live", clients: someClients, prepare: leased(func(r *rig, ctx context.Context, client int, lease clientv3.LeaseID) error {
		return answered(r.client(client).TimeToLive(ctx, lease))
	})},
	{name: "List of 1,000 leases", clients: fewClients, prepare: leased(func(r *rig, ctx context.Context, client int, _ clientv3.LeaseID) error {
		return answered(r.client(client).Leases(ctx))
	})},
	{name: "Lease granted and revoked", clients: someClients, prepare: unprepared(func(r *rig, ctx context.Context, client int) error {
		granted, err := r.client(client).Grant(ctx, leaseSeconds)
		if err != nil {
			return err
		}
		return answered(r.client(client).Revoke(ctx, granted.ID))
	})},
}

var clusterCalls = []workload{
	{name: "Member list", clients: fewClients, prepare: unprepared(func(r *rig, ctx context.Context, client int) error {
		return answered(r.client(client).MemberList(ctx))
	})},
	{name: "Status", clients: fewClients, prepare: unprepared(func(r *rig, ctx context.Context, client int) error {
		return answered(pb.NewMaintenanceClient(r.client(client).ActiveConnection()).Status(ctx, new(pb.StatusRequest)))
	})},
	{name: "Alarm list", clients: fewClients, prepare: unprepared(func(r *rig, ctx context.Context, client int) error {
		return answered(r.client(client).AlarmList(ctx))
	})},
}

var writeCalls = []workload{
	{name: "Put with the previous value", clients: someClients, prepare: unprepared(func(r *rig, ctx context.Context, client int) error {
		return answered(r.client(client).Put(ctx, otherKey(), randomValue(valueSize), clientv3.WithPrevKV()))
	})},
	{name: "Put of an object that compresses", clients: someClients, prepare: func(_ context.Context, r *rig) (traffic, error) {
		object := podLike(1) + podLike(2) + podLike(3) + podLike(4)
		return traffic{send: func(ctx context.Context, client int) error {
			return answered(r.client(client).Put(ctx, otherKey(), object))
		}}, nil
	}},
	{name: "Key created and deleted", clients: someClients, prepare: unprepared(func(r *rig, ctx context.Context, client int) error {
		name := fmt.Sprintf("/brief/%016x", rand.Uint64())
		return errors.Join(answered(r.client(client).Put(ctx, name, randomValue(valueSize))), answered(r.client(client).Delete(ctx, name)))
	})},
	{name: "100 keys created and deleted", clients: fewClients, prepare: unprepared(func(r *rig, ctx context.Context, client int) error {
		folder := fmt.Sprintf("/brief/%016x/", rand.Uint64())
		var writes [keysPerTxn]clientv3.Op
		for n := range writes {
			writes[n] = clientv3.OpPut(folder+key(n), randomValue(valueSize))
		}
		return errors.Join(answered(r.client(client).Txn(ctx).Then(writes[:]...).Commit()), answered(r.client(client).Delete(ctx, folder, clientv3.WithPrefix())))
	})},
}

var authCalls = []workload{
	{name: "Login", clients: 3, prepare: unprepared(func(r *rig, ctx context.Context, client int) error {
		return answered(r.client(client).Authenticate(ctx, cluster.RootUser, cluster.RootPassword))
	})},
	{name: "User's roles", clients: fewClients, prepare: unprepared(func(r *rig, ctx context.Context, client int) error {
		return answered(r.client(client).UserGet(ctx, cluster.RootUser))
	})},
	{name: "Role added and deleted", clients: 1, prepare: unprepared(func(r *rig, ctx context.Context, client int) error {
		return errors.Join(answered(r.client(client).RoleAdd(ctx, "brief")), answered(r.client(client).RoleDelete(ctx, "brief")))
	})},
}
