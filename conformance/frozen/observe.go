package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/server/admin"
)

// observer describes a running member. The wording of its lines is frozen with
// the expectations: anything new goes in a new section.
type observer struct {
	fixture fixture
	client  *clientv3.Client
	seen    contents
}

func observe(ctx context.Context, f fixture, m *cluster.Member) (contents, error) {
	client, err := m.Client(ctx)
	if err != nil {
		return nil, err
	}
	o := observer{fixture: f, client: client, seen: contents{}}
	for _, look := range []func(context.Context) error{o.keys, o.history, o.leases, o.auth, o.logins, o.alarms, o.cluster} {
		if err := look(ctx); err != nil {
			return nil, err
		}
	}
	return o.seen, nil
}

func (o observer) keys(ctx context.Context) error {
	all, err := o.client.Get(ctx, "", clientv3.WithPrefix())
	if err != nil {
		return err
	}
	o.seen.add(keysSection, "%d keys at revision %d", all.Count, all.Header.Revision)
	var fillers []byte
	for _, kv := range all.Kvs {
		if strings.HasPrefix(string(kv.Key), fillerPrefix) {
			fillers = fmt.Appendln(fillers, describe(kv))
		} else {
			o.seen.add(keysSection, "%s", describe(kv))
		}
	}
	o.seen.add(keysSection, "the lines of %s*: %s", fillerPrefix, brief(fillers))
	return nil
}

func (o observer) history(ctx context.Context) error {
	hash, err := pb.NewMaintenanceClient(o.client.ActiveConnection()).HashKV(ctx, new(pb.HashKVRequest))
	if err != nil {
		return err
	}
	first, last := hash.CompactRevision, hash.HashRevision
	o.seen.add(historySection, "compacted at %d; hash through %d: %08x", first, last, hash.Hash)
	for revision := max(first-1, 1); revision <= last; revision++ {
		past, err := o.client.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(revision))
		if errors.Is(err, rpctypes.ErrCompacted) {
			o.seen.add(historySection, "a read at %d is refused", revision)
			continue
		} else if err != nil {
			return err
		}
		digest := sha256.New()
		for _, kv := range past.Kvs {
			digest.Write([]byte(describe(kv)))
		}
		o.seen.add(historySection, "a read at %d gives %d keys, sha256 %.8x", revision, past.Count, digest.Sum(nil))
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for response := range o.client.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(max(first, 1))) {
		if err := response.Err(); err != nil {
			return err
		}
		var reached int64
		for _, event := range response.Events {
			reached = event.Kv.ModRevision
			o.seen.add(historySection, "%s %s", event.Type, describe(event.Kv))
		}
		if reached >= last {
			return nil
		}
	}
	return fmt.Errorf("the watch ended before revision %d: %w", last, context.Cause(ctx))
}

func (o observer) leases(ctx context.Context) error {
	list, err := o.client.Leases(ctx)
	if err != nil {
		return err
	}
	for _, l := range list.Leases {
		lease, err := o.client.TimeToLive(ctx, l.ID, clientv3.WithAttachedKeys())
		if err != nil {
			return err
		}
		var keys []string
		for _, key := range lease.Keys {
			keys = append(keys, brief(key))
		}
		slices.Sort(keys)
		granted, left := time.Duration(lease.GrantedTTL)*time.Second, time.Duration(lease.TTL)*time.Second
		o.seen.add(leasesSection, "%d: granted %s, about %s left, keys %s", l.ID, granted, left.Round(time.Hour), keys)
	}
	slices.Sort(o.seen[leasesSection])
	return nil
}

func (o observer) auth(ctx context.Context) error {
	users, err := o.client.UserList(ctx)
	if err != nil {
		return err
	}
	for _, name := range users.Users {
		user, err := o.client.UserGet(ctx, name)
		if err != nil {
			return err
		}
		o.seen.add(authSection, "user %s has the roles %s", name, user.Roles)
	}
	roles, err := o.client.RoleList(ctx)
	if err != nil {
		return err
	}
	for _, name := range roles.Roles {
		role, err := o.client.RoleGet(ctx, name)
		if err != nil {
			return err
		}
		var grants []string
		for _, p := range role.Perm {
			grants = append(grants, fmt.Sprintf("%s %q to %q", p.PermType, p.Key, p.RangeEnd))
		}
		o.seen.add(authSection, "role %s grants [%s]", name, strings.Join(grants, ", "))
	}
	// Not every release has this call. Where one must, compare misses the section.
	if status, err := o.client.AuthStatus(ctx); err == nil {
		o.seen.add(authRevisionSection, "%d", status.AuthRevision)
	}
	return nil
}

// logins also shows that authentication is on, as none succeeds otherwise.
func (o observer) logins(ctx context.Context) error {
	for _, l := range logins {
		_, err := o.client.Authenticate(ctx, l.user, l.password)
		o.seen.add(authSection, "%s logs in with %q: %t", l.user, l.password, err == nil)
	}
	return ctx.Err()
}

func (o observer) alarms(ctx context.Context) error {
	list, err := o.client.AlarmList(ctx)
	if err != nil {
		return err
	}
	for _, alarm := range list.Alarms {
		o.seen.add(alarmsSection, "%s on member %x", alarm.Alarm, alarm.MemberID)
	}
	return nil
}

func (o observer) cluster(ctx context.Context) error {
	list, err := o.client.MemberList(ctx)
	if err != nil {
		return err
	}
	// The ID of a member that was added is not the same in every run.
	for _, m := range list.Members {
		o.seen.add(membersSection, "%q at %s, learner: %t", m.Name, m.PeerURLs, m.IsLearner)
	}
	slices.Sort(o.seen[membersSection])
	o.seen.add(membersSection, "this is member %x of cluster %x", list.Header.MemberId, list.Header.ClusterId)

	status, err := admin.NewClient(o.client.ActiveConnection()).Status(ctx)
	if err != nil {
		return err
	}
	o.seen.add(versionsSection, "cluster version %s, held: %t", status.ClusterVersion, status.Held)
	for _, m := range status.Members {
		if m.ID == status.Reporter {
			o.seen.add(versionsSection, "storage version %s", m.StorageVersion)
		}
	}

	forms, err := storedForms(ctx, o.fixture, o.client)
	for _, form := range forms {
		o.seen.add(formsSection, "%s in %d rows", form.Subject, form.Changed.Rows)
	}
	return err
}

// storedForms counts what only a downgrade's preflight shows: the rows that are
// in a form which the oldest release lacks.
func storedForms(ctx context.Context, f fixture, client *clientv3.Client) ([]schema.StepEstimate, error) {
	if f.release == f.oldest {
		return nil, nil
	}
	verdict, err := admin.NewClient(client.ActiveConnection()).Preflight(ctx, f.oldest.String())
	if err != nil {
		return nil, err
	}
	for _, m := range verdict.Members {
		if m.Reachable && m.Failure == "" {
			return m.Steps, nil
		}
	}
	return nil, fmt.Errorf("the preflight surveyed no member: %v", verdict.Blockers)
}

func describe(kv *mvccpb.KeyValue) string {
	return fmt.Sprintf("%s = %s, created %d, modified %d, version %d, lease %d",
		brief(kv.Key), brief(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease)
}

// brief quotes short data, and gives the start, size and hash of long data.
func brief(data []byte) string {
	if len(data) <= 32 {
		return strconv.Quote(string(data))
	}
	digest := sha256.Sum256(data)
	return fmt.Sprintf("%q... (%d bytes, sha256 %x)", data[:12], len(data), digest[:8])
}
