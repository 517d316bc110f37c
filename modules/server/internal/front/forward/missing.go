package forward

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// missingPageBytes is the size of keys and values at which a page is full.
const missingPageBytes = 1 << 20

var errPageFull = errors.New("the page is full")

// Missing implements [admin.Service].
func (a Admin) Missing(ctx context.Context, from admin.MissingPosition) (*admin.MissingPage, error) {
	if err := a.ConfirmRoot(ctx); err != nil {
		return nil, err
	}
	s := a.State.Move.Current()
	if s.Phase != move.Abandoned {
		return nil, status.Errorf(codes.FailedPrecondition,
			"rung: the phase of this member is %s, and not abandoned; give --endpoints the cluster that was started with --follow, and see `rungctl status`", s.Phase)
	}
	page := new(admin.MissingPage)
	if from.Revision == 0 {
		keys := a.State.Keys
		from.Revision = max(s.Trailed+1, keys.CompactRevision())
		page.Notes = append(page.Notes, fmt.Sprintf("The source is known to have this cluster's history through revision %d of %d.", s.Trailed, keys.Revision()))
		if from.Revision > s.Trailed+1 {
			page.Notes = append(page.Notes, fmt.Sprintf(
				"The changes before revision %d have been compacted. For all the keys, stop a member and run `rung snapshot save --data-dir DIR FILE`.", from.Revision))
		}
		page.Notes = append(page.Notes, a.missingUsers(ctx)...)
	}
	return page, fillMissing(ctx, a.State.Keys, from, page)
}

func (a Admin) missingUsers(ctx context.Context) (notes []string) {
	if a.Agent == nil {
		return nil
	}
	differences, err := a.Agent.UserDifferences(ctx)
	if err != nil {
		return []string{fmt.Sprintf("The users and roles were not compared: %s.", source.Explain(err))}
	}
	for _, change := range differences {
		notes = append(notes, "The source's users differ, by a change that it lacks or has had since. To match this cluster: "+change)
	}
	if a.State.Auth.Enabled() {
		notes = append(notes, "Passwords cannot be compared. Set any again that was changed here while the source was out of reach.")
	}
	return notes
}

// fillMissing may end a page in the middle of a revision, which can have any size.
func fillMissing(ctx context.Context, keys *mvcc.Store, from admin.MissingPosition, page *admin.MissingPage) error {
	at, size := admin.MissingPosition{Revision: from.Revision}, 0
	read, err := keys.Events(ctx, mvcc.EventQuery{
		From: from.Revision, Bytes: missingPageBytes,
		Select: func(_ []byte, revision int64) (wanted, previous bool) {
			if revision != at.Revision {
				at = admin.MissingPosition{Revision: revision}
			}
			at.Skip++
			return revision > from.Revision || at.Skip > from.Skip, false
		},
		Visit: func(e mvcc.Event) error {
			kv := e.KeyValue()
			page.Changes = append(page.Changes, admin.MissingChange{
				Revision: kv.ModRevision, Key: kv.Key, Value: kv.Value, Lease: kv.Lease, Deleted: kv.Version == 0,
			})
			if size += e.Size(); size >= missingPageBytes {
				return errPageFull
			}
			return nil
		},
	})
	switch {
	case errors.Is(err, errPageFull):
		page.Next = &at
	case err != nil:
		return err
	case read.Next > from.Revision && read.Next <= read.Revision:
		page.Next = &admin.MissingPosition{Revision: read.Next}
	}
	return nil
}
