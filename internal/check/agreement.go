package check

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// View is one member's own copy of the replicated state. Each list holds one
// line for each item, sorted.
type View struct {
	Member   string
	Revision int64
	Keys     []string
	// A learner serves only its keys, so the other fields are empty.
	Learner         bool
	Leases          []string
	Members         []string
	Hash            uint32
	CompactRevision int64
}

// Agreement checks that all running members have the same revision, keys with
// their metadata, leases, members and HashKV. Writes must be paused. A member
// may be behind, so it looks again until they agree or ctx ends.
func Agreement(ctx context.Context, c *cluster.Cluster) error {
	// Reading a large store takes longer than Await allows one attempt.
	return c.Await(ctx, "the members to agree", func(context.Context) error {
		var views []View
		for _, m := range c.Running() {
			view, err := Observe(ctx, m)
			if err != nil {
				return fmt.Errorf("reading member %s: %w", m, err)
			}
			views = append(views, view)
		}
		return SameViews(views)
	})
}

// SameViews checks that the views are of one state.
func SameViews(views []View) error {
	if len(views) == 0 {
		return errors.New("no member is running")
	}
	var found findings
	a := views[max(0, slices.IndexFunc(views, func(v View) bool { return !v.Learner }))]
	for _, b := range views {
		if a.Revision != b.Revision {
			found.add("%s is at revision %d and %s at %d", a.Member, a.Revision, b.Member, b.Revision)
		}
		compare := func(what string, inA, inB []string) {
			for _, line := range missing(inA, inB) {
				found.add("%s has, and %s lacks, %s %s", a.Member, b.Member, what, line)
			}
			for _, line := range missing(inB, inA) {
				found.add("%s has, and %s lacks, %s %s", b.Member, a.Member, what, line)
			}
		}
		compare("key", a.Keys, b.Keys)
		if b.Learner {
			continue
		}
		compare("lease", a.Leases, b.Leases)
		compare("member", a.Members, b.Members)
		if a.Hash != b.Hash || a.CompactRevision != b.CompactRevision {
			found.add("%s has hash %08x, compacted at %d, and %s has %08x, compacted at %d",
				a.Member, a.Hash, a.CompactRevision, b.Member, b.Hash, b.CompactRevision)
		}
	}
	return found.err("members disagree")
}

// missing returns the lines that are in want and not in have, which is sorted.
func missing(want, have []string) []string {
	return slices.DeleteFunc(slices.Clone(want), func(line string) bool {
		_, present := slices.BinarySearch(have, line)
		return present
	})
}

// Observe reads a member's own state.
func Observe(ctx context.Context, m *cluster.Member) (View, error) {
	status, err := m.Status(ctx)
	if err != nil {
		return View{}, err
	}
	client, err := m.Client(ctx)
	if err != nil {
		return View{}, err
	}
	view := View{Member: m.Name, Learner: status.IsLearner}
	if err := view.readKeys(ctx, client); err != nil || view.Learner {
		return view, err
	}
	err = errors.Join(view.readLeases(ctx, client), view.readMembers(ctx, client), view.readHash(ctx, client))
	return view, err
}

func (v *View) readKeys(ctx context.Context, client *clientv3.Client) error {
	for from := "\x00"; ; {
		page, err := client.Get(ctx, from, clientv3.WithFromKey(), clientv3.WithSerializable(),
			clientv3.WithRev(v.Revision), clientv3.WithLimit(2000))
		if err != nil {
			return err
		}
		if v.Revision == 0 {
			v.Revision = page.Header.GetRevision()
		}
		for _, kv := range page.Kvs {
			v.Keys = append(v.Keys, describeKey(kv))
			from = string(kv.Key) + "\x00"
		}
		if !page.More {
			slices.Sort(v.Keys)
			return nil
		}
	}
}

func describeKey(kv *mvccpb.KeyValue) string {
	return fmt.Sprintf("%q created %d modified %d version %d lease %x value %.8x",
		kv.Key, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease, sha256.Sum256(kv.Value))
}

func (v *View) readLeases(ctx context.Context, client *clientv3.Client) error {
	list, err := client.Leases(ctx)
	if err != nil {
		return err
	}
	for _, lease := range list.Leases {
		v.Leases = append(v.Leases, fmt.Sprintf("%x", lease.ID))
	}
	slices.Sort(v.Leases)
	return nil
}

func (v *View) readMembers(ctx context.Context, client *clientv3.Client) error {
	list, err := client.MemberList(ctx, clientv3.WithSerializable())
	if err != nil {
		return err
	}
	for _, m := range list.Members {
		v.Members = append(v.Members, fmt.Sprintf("%x %q peers %v clients %v learner %t", m.ID, m.Name, m.PeerURLs, m.ClientURLs, m.IsLearner))
	}
	slices.Sort(v.Members)
	return nil
}

func (v *View) readHash(ctx context.Context, client *clientv3.Client) error {
	// Revision 0 is the newest. etcd refuses it by number once it is compacted.
	hash, err := clientv3.RetryMaintenanceClient(client, client.ActiveConnection()).HashKV(ctx, &etcdserverpb.HashKVRequest{})
	if err != nil {
		return err
	}
	v.Hash, v.CompactRevision = hash.Hash, hash.CompactRevision
	return nil
}
