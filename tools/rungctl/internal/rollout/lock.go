package rollout

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// LockKey exists while a rollout runs. It is the only key that one writes.
	LockKey = "/rung/rollout/lock"
	// lockTTL is how long, in seconds, the lock of a killed run remains.
	lockTTL = 5
	// renewInterval also bounds one attempt, so that a member which does not
	// answer costs one renewal and not the lease.
	renewInterval = time.Second
)

// ErrLocked means that another rollout is running.
var ErrLocked = errors.New("another rollout is running")

var errLockLost = errors.New("the rollout's lock expired, so another may have begun; run the command again")

// lock is a key on a lease. The lease is replicated and each new leader extends
// it, so the lock survives the restarts of the rollout that holds it.
type lock struct {
	client   *clientv3.Client
	lease    clientv3.LeaseID
	stop     context.CancelFunc
	renewing sync.WaitGroup
}

// acquire takes the lock. If another run holds it, acquire waits for that run's
// lease to expire, and returns [ErrLocked] as soon as it sees the lease renewed.
func acquire(ctx context.Context, client *clientv3.Client, purpose string, waiting func(holder string)) (*lock, error) {
	grant, err := client.Grant(ctx, lockTTL)
	if err != nil {
		return nil, err
	}
	renewal, stop := context.WithCancel(context.WithoutCancel(ctx))
	l := &lock{client: client, lease: grant.ID, stop: stop}
	l.renewing.Go(func() { l.renew(renewal) })

	host, _ := os.Hostname()
	self := fmt.Sprintf("%s, by process %d on %s", purpose, os.Getpid(), host)
	if err := l.contend(ctx, self, waiting); err != nil {
		l.release(ctx)
		return nil, err
	}
	return l, nil
}

func (l *lock) contend(ctx context.Context, self string, waiting func(holder string)) error {
	var holderLease leaseObserver
	for {
		reply, err := l.client.Txn(ctx).
			If(clientv3.Compare(clientv3.CreateRevision(LockKey), "=", 0)).
			Then(clientv3.OpPut(LockKey, self, clientv3.WithLease(l.lease))).
			Else(clientv3.OpGet(LockKey)).Commit()
		if err != nil || reply.Succeeded {
			return err
		}
		holder := reply.Responses[0].GetResponseRange().Kvs[0]
		if holder.Lease == 0 {
			return fmt.Errorf("the key %s exists without a lease, so no rollout made it; delete it", LockKey)
		}
		asked := time.Now()
		left, err := l.client.TimeToLive(ctx, clientv3.LeaseID(holder.Lease))
		if err != nil {
			return err
		}
		if holderLease.renewed(ttlSample{lease: left.ID, term: left.GetRaftTerm(), ttl: left.TTL, asked: asked, answered: time.Now()}) {
			return fmt.Errorf("%w: %q", ErrLocked, holder.Value)
		}
		waiting(string(holder.Value))
		if err := pause(ctx, pollInterval); err != nil {
			return fmt.Errorf("%w: %q", ErrLocked, holder.Value)
		}
	}
}

// ttlSample is the time left on a lease, in whole seconds.
type ttlSample struct {
	lease           clientv3.LeaseID
	term            uint64
	ttl             int64
	asked, answered time.Time
}

// leaseObserver tells a lease that is being renewed from one that is running out.
type leaseObserver struct{ earlier ttlSample }

// renewed reports whether the lease's TTL has not fallen between two samples
// more than a second apart. A new leader extends even a dead run's lease, so
// samples from different terms are not compared.
func (o *leaseObserver) renewed(now ttlSample) bool {
	const span = 1500 * time.Millisecond
	if now.lease == o.earlier.lease && now.term == o.earlier.term {
		if now.asked.Sub(o.earlier.answered) < span {
			return false
		}
		if now.ttl > 1 && now.ttl >= o.earlier.ttl {
			return true
		}
	}
	o.earlier = now
	return false
}

func (l *lock) renew(ctx context.Context) {
	ticks := time.NewTicker(renewInterval)
	defer ticks.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
			attempt, cancel := context.WithTimeout(ctx, renewInterval)
			_, _ = l.client.KeepAliveOnce(attempt, l.lease)
			cancel()
		}
	}
}

// confirm proves that the lock is still held. It comes before every change.
func (l *lock) confirm(ctx context.Context) error {
	_, err := l.client.KeepAliveOnce(ctx, l.lease)
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return errLockLost
	}
	if err != nil {
		return err
	}
	reply, err := l.client.Get(ctx, LockKey)
	if err == nil && (len(reply.Kvs) == 0 || clientv3.LeaseID(reply.Kvs[0].Lease) != l.lease) {
		return errLockLost
	}
	return err
}

// release frees the lock, even after ctx has ended. If it fails, the lease expires.
func (l *lock) release(ctx context.Context) {
	l.stop()
	l.renewing.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lockTTL*time.Second)
	defer cancel()
	_, _ = l.client.Revoke(ctx, l.lease)
}
