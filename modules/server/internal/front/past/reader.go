// Package past serves keys as they were at an earlier revision or time, for `rungctl undo`.
//
// They come from the member's history. Once that is compacted they come from the continuous
// backup, which can be read only as a stream, so the selected keys are first copied into a
// scratch backend. Both give the same keys, and a caller may change from one to the other, or
// to another member, between any two pages.
package past

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// Reader implements the call KeysAt of [admin.Service].
type Reader struct {
	Cluster admin.ID
	Host    host.Host
	// CatchUp brings the local state up to date.
	CatchUp func(context.Context) error
	// RequireRoot refuses a caller without the root role while auth is on.
	RequireRoot func(context.Context) error
	// Suspect reports whether this member's data may be wrong.
	Suspect     func() bool
	Keys        *mvcc.Store
	LeaseExists func(id int64) bool
	// RevisionAt is the journal's.
	RevisionAt func(time.Time) (revision int64, asOf time.Time, known bool)
	// Copies is nil without --backup-to.
	Copies *Copies
}

// KeysAt implements [admin.Service].
func (r *Reader) KeysAt(ctx context.Context, request admin.KeysRequest) (*admin.KeysPage, error) {
	// A member that is behind may not know yet that auth is on.
	if err := r.CatchUp(ctx); err != nil {
		return nil, err
	}
	if err := r.RequireRoot(ctx); err != nil {
		return nil, err
	}
	if request.Revision < 0 || request.Since < 0 || request.Revision != 0 && request.Time != nil {
		return nil, status.Error(codes.InvalidArgument, "rung: ask for either a revision above zero or a time")
	}
	page := &admin.KeysPage{ClusterID: r.Cluster}
	err := r.locate(ctx, request, page)
	if err == nil && !request.Locate {
		err = r.fill(ctx, request, page)
	}
	if ctx.Err() != nil {
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	if r.Suspect() {
		return nil, rpctypes.ErrGRPCCorrupt
	}
	if err != nil {
		return nil, err
	}
	return page, nil
}

func (r *Reader) fill(ctx context.Context, request admin.KeysRequest, page *admin.KeysPage) error {
	revision := page.Revision
	if request.Revision == 0 && request.Time == nil {
		revision = 0 // which no compaction can overtake
	}
	kvs, next, err := r.Keys.Page(ctx, spanOf(request), revision, selects(request.Selection))
	if err == nil {
		for _, kv := range kvs {
			page.Keys = append(page.Keys, admin.Key{Key: kv.Key, Value: kv.Value, Lease: kv.Lease, ModRevision: kv.ModRevision})
		}
		page.Next = next
		if err = r.relateToPresent(request.Since, page.Keys); err != nil || !r.forgets(request.Since) {
			return err
		}
	} else if !errors.Is(err, rpctypes.ErrGRPCCompacted) {
		return err
	}

	if r.Copies == nil {
		return r.compacted(page.Revision, errNoBackup)
	}
	// A compaction may pass Since at any moment, but only once.
	for wanted := (contents{selection: request.Selection, revision: page.Revision}); ; {
		if r.forgets(request.Since) {
			wanted.since = request.Since
		}
		page.FromBackup, page.Keys, page.Next = true, nil, nil
		if err := r.Copies.fill(ctx, wanted, request, page); err != nil {
			return err
		}
		if err := r.relateToPresent(request.Since, page.Keys); err != nil || wanted.since != 0 || !r.forgets(request.Since) {
			return err
		}
	}
}

// forgets reports whether the history may lack a deletion that came after a revision.
func (r *Reader) forgets(since int64) bool { return since != 0 && since < r.Keys.CompactRevision() }

// relateToPresent adds to each key what has become of it and of its lease.
func (r *Reader) relateToPresent(since int64, keys []admin.Key) (err error) {
	for i := range keys {
		k := &keys[i]
		k.LeaseEnded = k.Lease != 0 && !r.LeaseExists(k.Lease)
		if since != 0 && !k.ExistedSince {
			if k.ExistedSince, err = r.Keys.ExistedSince(k.Key, since); err != nil {
				return err
			}
		}
	}
	return nil
}
