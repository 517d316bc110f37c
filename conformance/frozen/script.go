package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

const (
	// There are enough fillers to divide the index into several ranges.
	fillerPrefix = "filler/"
	fillers      = 600
	// lastKey is in the last write of the tail, and nowhere else.
	lastKey = "tail/last"
)

// longKey is longer than the 32 KiB that bbolt allows.
var longKey = "long/" + strings.Repeat("k", 40<<10)

// logins are tried by the observer.
var logins = []struct{ user, password string }{
	{"alice", "first"}, {"alice", "second"}, {"bob", "builder"}, {"carol", "gone"}, {"nopass", ""},
}

// script writes what is frozen. Its steps run in order, and their errors are
// gathered.
type script struct {
	ctx     context.Context
	fixture fixture
	cluster *cluster.Cluster
	client  *clientv3.Client
}

// base writes what the backend holds.
func (s script) base() error {
	c, ctx := s.client, s.ctx
	return errors.Join(
		errOf(c.UserAdd(ctx, "alice", "first")),
		errOf(c.UserAdd(ctx, "carol", "gone")),
		errOf(c.UserAddWithOptions(ctx, "nopass", "", &clientv3.UserAddOptions{NoPassword: true})),
		errOf(c.RoleAdd(ctx, "reader")),
		errOf(c.RoleGrantPermission(ctx, "reader", "base/", "base0", clientv3.PermissionType(clientv3.PermRead))),
		errOf(c.UserGrantRole(ctx, "alice", "reader")),
		s.addLearner("unix://removed:0", true),
		s.addLearner(learnerURL, false),

		s.grant(1, 100*time.Hour), s.grant(2, 200*time.Hour), s.grant(3, 300*time.Hour),
		s.fill(),
		s.put("base/changed", "one"),
		s.put("base/changed", "two"),
		s.put("base/compacted away", "x"),
		errOf(c.Delete(ctx, "base/compacted away")),
		s.compact(0),
		s.put("base/changed", "three"),
		s.put("base/changed", "four"),
		s.put("base/empty", ""),
		s.put("base/\x00\xff", "\x00\xfe\xff"),
		s.put("base/compressible", strings.Repeat("base ", 1000)),
		s.put(longKey+"a", "long in the base", clientv3.WithLease(1)),
		s.put("base/leased", "kept", clientv3.WithLease(1)),
		s.put("base/revoked", "goes with its lease", clientv3.WithLease(2)),
		s.put("base/deleted", "x"),
		errOf(c.Delete(ctx, "base/deleted")),
		s.awaitForms(),
		s.alarm(pb.AlarmRequest_ACTIVATE),
	)
}

// tail writes what only the log holds.
func (s script) tail() error {
	c, ctx := s.client, s.ctx
	return errors.Join(
		s.alarm(pb.AlarmRequest_DEACTIVATE),
		admin.NewClient(c.ActiveConnection()).Hold(ctx),
		s.compact(9),
		errOf(c.UserAdd(ctx, "bob", "builder")),
		errOf(c.RoleAdd(ctx, "writer")),
		errOf(c.RoleGrantPermission(ctx, "writer", "tail/one", "", clientv3.PermissionType(clientv3.PermReadWrite))),
		errOf(c.UserGrantRole(ctx, "bob", "writer")),
		errOf(c.UserChangePassword(ctx, "alice", "second")),
		errOf(c.UserDelete(ctx, "carol")),

		s.grant(4, 400*time.Hour),
		errOf(c.KeepAliveOnce(ctx, 1)),
		errOf(c.Revoke(ctx, 2)),
		s.put("tail/leased", "kept", clientv3.WithLease(4)),
		s.put("base/changed", "five"),
		s.put("base/deleted", "again"),
		s.put(longKey+"b", "long in the tail"),
		s.put("tail/compressible", strings.Repeat("tail ", 1000)),
		errOf(c.Txn(ctx).
			If(clientv3.Compare(clientv3.Value("base/changed"), "=", "five")).
			Then(clientv3.OpPut("tail/one", "1"), clientv3.OpDelete(fillerPrefix+"001", clientv3.WithRange(fillerPrefix+"003"))).
			Else(clientv3.OpPut("tail/wrong branch", "")).
			Commit()),
		s.put(lastKey, "acknowledged"),
		s.awaitForms(),
		s.alarm(pb.AlarmRequest_ACTIVATE),
	)
}

func errOf[T any](_ T, err error) error { return err }

func (s script) put(key, value string, options ...clientv3.OpOption) error {
	return errOf(s.client.Put(s.ctx, key, value, options...))
}

func (s script) fill() error {
	const perTxn = 100
	for first := 0; first < fillers; first += perTxn {
		var puts []clientv3.Op
		for i := range perTxn {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("%s%03d", fillerPrefix, first+i), "f"))
		}
		if _, err := s.client.Txn(s.ctx).Then(puts...).Commit(); err != nil {
			return err
		}
	}
	return nil
}

// compact keeps the given number of revisions before the present one.
func (s script) compact(keep int64) error {
	now, err := s.client.Get(s.ctx, "any")
	if err != nil {
		return err
	}
	return errOf(s.client.Compact(s.ctx, now.Header.Revision-keep, clientv3.WithCompactPhysical()))
}

func (s script) grant(id clientv3.LeaseID, ttl time.Duration) error {
	request := &pb.LeaseGrantRequest{ID: int64(id), TTL: int64(ttl.Seconds())}
	return errOf(pb.NewLeaseClient(s.client.ActiveConnection()).LeaseGrant(s.ctx, request))
}

// addLearner adds a member that never starts.
func (s script) addLearner(url string, thenRemove bool) error {
	added, err := s.client.MemberAddAsLearner(s.ctx, []string{url})
	if err != nil || !thenRemove {
		return err
	}
	return errOf(s.client.MemberRemove(s.ctx, added.Member.ID))
}

func (s script) alarm(action pb.AlarmRequest_AlarmAction) error {
	self, err := s.client.Get(s.ctx, "any")
	if err != nil {
		return err
	}
	request := &pb.AlarmRequest{Action: action, MemberID: self.Header.MemberId, Alarm: pb.AlarmType_NOSPACE}
	return errOf(pb.NewMaintenanceClient(s.client.ActiveConnection()).Alarm(s.ctx, request))
}

// awaitForms waits until each of the release's stored forms is in use, and every
// lease has its checkpoint. So a release with a new form cannot be frozen until
// the script uses it.
func (s script) awaitForms() error {
	return s.cluster.Await(s.ctx, "the script to use every stored form", func(ctx context.Context) error {
		forms, err := storedForms(ctx, s.fixture, s.client)
		for _, form := range forms {
			if rows := form.Changed.Rows; rows == 0 || form.Subject == "leases.time_left" && rows < form.Scanned {
				return fmt.Errorf("%s is in %d of %d rows", form.Subject, rows, form.Scanned)
			}
		}
		return err
	})
}
