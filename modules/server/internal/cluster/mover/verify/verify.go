// Package verify finds out whether the source and this cluster have the same history.
package verify

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/rungkv/rung/modules/server/internal/base/pace"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// everyKey, as both ends of a range, stands for all keys.
var everyKey = []byte{0}

// Source is a member of the source.
type Source interface {
	Position(context.Context) (source.Position, error)
	Range(context.Context, *pb.RangeRequest) (*pb.RangeResponse, error)
}

// Divergence is a finding that the two sides have different histories.
type Divergence string

func (d Divergence) Error() string { return string(d) }

// Diverged formats a [Divergence].
func Diverged(format string, args ...any) error { return Divergence(fmt.Sprintf(format, args...)) }

// Progress makes sure that the source has not gone back from where state s knows it to
// have been, as it does when it is restored from a backup. It leaves m up to date.
func Progress(ctx context.Context, c *local.Cluster, s move.State, m Source) (source.Position, error) {
	known := c.Revision()
	if s.Phase.TakenOver() {
		known = s.Trailed
	}
	now, err := m.Position(ctx)
	switch {
	case err != nil || s.Source.ClusterID == 0:
		return now, err
	case now.ClusterID != s.Source.ClusterID:
		return now, fmt.Errorf("a URL of the source leads to cluster %x, and not to %x", now.ClusterID, s.Source.ClusterID)
	case now.Revision < known:
		return now, Diverged("the source has gone back from revision %d to %d, as after a restore from a backup", known, now.Revision)
	case now.Index < s.Source.Index:
		return now, Diverged("the source's Raft index has gone back from %d to %d, as after a restore from a backup", s.Source.Index, now.Index)
	}
	return now, nil
}

// Keys compares every key at a revision that both sides have, and counts them. Each
// request names the keys of one page of this cluster's, so that the source does not
// count all the rest for every page. m must be up to date.
func Keys(ctx context.Context, c *local.Cluster, m Source, revision int64) (keys int, err error) {
	from, pacer := everyKey, c.Machine.Pacer(pace.Awaited)
	err = c.Parts.Keys.RangeStream(ctx, &pb.RangeRequest{Key: everyKey, RangeEnd: everyKey, Revision: revision}, func(page *pb.RangeResponse) error {
		request := &pb.RangeRequest{Key: from, RangeEnd: everyKey, Revision: revision, Limit: int64(len(page.Kvs)) + 1, Serializable: true}
		if page.Header == nil && len(page.Kvs) > 0 {
			request.RangeEnd = mvcc.KeyAfter(page.Kvs[len(page.Kvs)-1].Key)
		}
		from, keys = request.RangeEnd, keys+len(page.Kvs)
		defer pacer.Step()
		return comparePage(ctx, m, request, page.Kvs)
	})
	return keys, err
}

func comparePage(ctx context.Context, m Source, request *pb.RangeRequest, own []*mvccpb.KeyValue) error {
	reply, err := m.Range(ctx, request)
	if err != nil {
		return err
	}
	for i := range max(len(own), len(reply.Kvs)) {
		if ours, theirs := keyAt(own, i), keyAt(reply.Kvs, i); !SameKey(ours, theirs) {
			return Diverged("the copy differs from the source at revision %d: this cluster has %s where the source has %s",
				request.Revision, describe(ours), describe(theirs))
		}
	}
	return nil
}

// Before returns a changed key as this cluster had it one revision earlier, or nil if
// it did not exist.
func Before(ctx context.Context, c *local.Cluster, changed *mvccpb.KeyValue) (*mvccpb.KeyValue, error) {
	reply, err := c.Parts.Keys.Range(ctx, &pb.RangeRequest{Key: changed.Key, Revision: changed.ModRevision - 1})
	return keyAt(reply.GetKvs(), 0), err
}

// OnlyDeletes reports whether a revision has put no key.
func OnlyDeletes(changed []*mvccpb.KeyValue) bool {
	return !slices.ContainsFunc(changed, func(kv *mvccpb.KeyValue) bool { return kv.Version > 0 })
}

// SameKey compares all that a client can see of two keys.
func SameKey(a, b *mvccpb.KeyValue) bool {
	return bytes.Equal(a.GetKey(), b.GetKey()) && bytes.Equal(a.GetValue(), b.GetValue()) && a.GetLease() == b.GetLease() &&
		a.GetVersion() == b.GetVersion() && a.GetCreateRevision() == b.GetCreateRevision() && a.GetModRevision() == b.GetModRevision()
}

func keyAt(keys []*mvccpb.KeyValue, i int) *mvccpb.KeyValue {
	if i < len(keys) {
		return keys[i]
	}
	return nil
}

// describe leaves out the value, which may be a secret.
func describe(kv *mvccpb.KeyValue) string {
	if kv == nil {
		return "no further key"
	}
	return fmt.Sprintf("key %.100q (modified at revision %d, version %d, %d bytes)", kv.Key, kv.ModRevision, kv.Version, len(kv.Value))
}
