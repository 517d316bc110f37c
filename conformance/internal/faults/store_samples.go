package faults

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// sample is what a client saw of the cluster at the end of one revision, which it ended with a put.
type sample struct {
	revision int64
	// keys is nil in most samples, since reading them all is costly.
	keys []string
	// before and after name the leases, users and roles on either side of the put.
	before, after []string
	// called is when the put was sent, and uploaded is the revision that the store had by then.
	called   time.Time
	uploaded int64
	writer   writer
}

// writer is the same for samples between which one leader wrote one timeline.
type writer struct {
	load, timeline int
	term           uint64
}

// write is an acknowledged one, of a load that began at some time.
type write struct {
	load.Operation
	began time.Time
}

// startSampling takes samples beside the present load.
func (r *Runner) startSampling() {
	if r.store == nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	r.store.stopSampling = func() { cancel(); <-done }
	go func() {
		defer close(done)
		var lease clientv3.LeaseID
		for ; ctx.Err() == nil; sleep(ctx, max(r.plan.heartbeats(3), r.plan.Load.Interval)) {
			if s, err := r.takeSample(ctx, oneOf(r.store.random, r.members()...), &lease); err == nil {
				r.store.samples = append(r.store.samples, s)
			}
		}
	}()
}

// stopLoad stops the samples too, and notes the writes that the backup must have.
func (r *Runner) stopLoad(ctx context.Context) (*load.History, error) {
	if r.store == nil {
		return r.Load.Stop(ctx)
	}
	r.store.stopSampling()
	history, err := r.Load.Stop(ctx)
	began := time.Now().Add(-r.Load.Elapsed())
	for _, op := range history.Operations {
		if op.Wrote() {
			r.store.writes = append(r.store.writes, write{op, began})
		}
	}
	return history, err
}

// takeSample asks one member, so that each answer is at least as new as the one before.
func (r *Runner) takeSample(ctx context.Context, m *cluster.Member, lease *clientv3.LeaseID) (s sample, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.plan.heartbeats(10))
	defer cancel()
	config := m.ClientConfig()
	config.Context = ctx
	client, err := clientv3.New(config)
	if err != nil {
		return s, err
	}
	defer func() { _ = client.Close() }()
	if err := r.replaceLeaseAndUser(ctx, client, lease); err != nil {
		return s, err
	}
	if s.before, err = readNames(ctx, client); err != nil {
		return s, err
	}
	end := r.store.end()
	s.called, s.uploaded = time.Now(), end.Position.Revision
	put, err := client.Put(ctx, "sample", "")
	if err != nil {
		return s, err
	}
	s.revision, s.writer = put.Header.GetRevision()-1, writer{r.loads, end.Timeline, put.Header.GetRaftTerm()}
	if s.after, err = readNames(ctx, client); err == nil && r.store.random.IntN(3) == 0 {
		s.keys, _, err = readKeys(ctx, client, clientv3.WithRev(s.revision))
	}
	return s, err
}

// replaceLeaseAndUser makes changes that no revision shows. The lease has no key, and the user its name.
func (r *Runner) replaceLeaseAndUser(ctx context.Context, client *clientv3.Client, lease *clientv3.LeaseID) error {
	former := *lease
	grant, err := client.Grant(ctx, int64(longest/time.Second))
	if err != nil {
		return err
	}
	*lease = grant.ID
	_, err = client.Revoke(ctx, former)
	// With auth, a change of users would cost the load its tokens.
	if err = unless(err, rpctypes.ErrLeaseNotFound); err != nil || r.plan.Auth {
		return err
	}
	_, notAdded := client.UserAddWithOptions(ctx, fmt.Sprintf("%x", grant.ID), "", &clientv3.UserAddOptions{NoPassword: true})
	_, notDeleted := client.UserDelete(ctx, fmt.Sprintf("%x", former))
	return errors.Join(notAdded, unless(notDeleted, rpctypes.ErrUserNotFound))
}

// readNames returns those of the leases, users and roles.
func readNames(ctx context.Context, client *clientv3.Client) (names []string, err error) {
	// The lists alone need not be up to date.
	if _, err := client.Get(ctx, "sample"); err != nil {
		return nil, err
	}
	leases, noLeases := client.Leases(ctx)
	users, noUsers := client.UserList(ctx)
	roles, noRoles := client.RoleList(ctx)
	if err := errors.Join(noLeases, noUsers, noRoles); err != nil {
		return nil, err
	}
	for _, lease := range leases.Leases {
		names = append(names, leaseName(int64(lease.ID)))
	}
	for _, user := range users.Users {
		names = append(names, "user "+user)
	}
	for _, role := range roles.Roles {
		names = append(names, "role "+role)
	}
	return names, nil
}

func leaseName(id int64) string { return fmt.Sprintf("lease %x", id) }

// readKeys returns a sorted line for each key, and the present revision.
func readKeys(ctx context.Context, client *clientv3.Client, options ...clientv3.OpOption) (lines []string, revision int64, err error) {
	all, err := client.Get(ctx, "\x00", append(options, clientv3.WithFromKey())...)
	if err != nil {
		return nil, 0, err
	}
	return describeKeys(all.Kvs), all.Header.GetRevision(), nil
}

func describeKeys(kvs []*mvccpb.KeyValue) []string {
	lines := make([]string, len(kvs))
	for i, kv := range kvs {
		lines[i] = fmt.Sprintf("key %q with value %08x, version %d, revisions %d to %d and lease %x",
			kv.Key, crc32.ChecksumIEEE(kv.Value), kv.Version, kv.CreateRevision, kv.ModRevision, kv.Lease)
	}
	slices.Sort(lines)
	return lines
}

// sampleKeys takes a sample of the keys alone, and writes nothing.
func (r *Runner) sampleKeys(ctx context.Context) error {
	if r.store == nil {
		return nil
	}
	return r.call(ctx, "a sample", func(ctx context.Context, client *clientv3.Client) error {
		keys, revision, err := readKeys(ctx, client)
		if err == nil {
			r.store.samples = append(r.store.samples, sample{revision: revision, keys: keys})
		}
		return err
	})
}

// witnessed reports whether the leader that uploaded a sample's revision was leading, and uploading,
// before that. Only then must the backup have the exact times, leases and users: a member's journal
// begins when it starts.
func (s *store) witnessed(at sample) bool {
	alike := slices.DeleteFunc(slices.Clone(s.samples), func(other sample) bool { return other.writer != at.writer })
	return at.uploaded > alike[0].revision && alike[len(alike)-1].uploaded > at.revision
}
