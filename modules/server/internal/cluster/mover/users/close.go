package users

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// Closing says how the source is to be closed.
type Closing struct {
	Key move.Key
	// Copied says that the source is open, and must have the copy's users and roles.
	Copied bool
	// Final says that the way back has been given up.
	Final bool
}

// closedAs is a closing, with the auth revisions of both sides after it.
type closedAs struct {
	Closing
	own, source uint64
	enabled     bool
}

// Close closes the source, with this cluster's users and roles in its record. Rights
// that someone has taken away on the closed source are first taken away here. If
// neither side has changed since the last call, it makes one request.
func (k *Keeper) Close(ctx context.Context, m Source, how Closing) error {
	return k.exclusively(ctx, func() error {
		view, copied := k.local.Parts.Auth.View(), how.Copied
		how.Copied = false
		recorded := k.closed.Closing == how && k.closed.own == view.Revision() && k.closed.enabled == view.Enabled()
		if recorded && k.local.State().Phase == move.Returning {
			return nil // writes are held, and the source was checked a moment before
		}
		status, err := m.AuthStatus(ctx)
		if err != nil {
			return err
		}
		if recorded && status.Enabled && status.AuthRevision == k.closed.source {
			return nil
		}
		if s := k.local.State(); s.Closed && s.Phase.Owns() {
			if err := k.takeRemovals(ctx, m); err != nil {
				return err
			}
		}
		own, err := exported(k.local)
		if err != nil {
			return err
		}
		if err := closing.Close(ctx, m, closing.Closing{ClusterID: k.local.ID, Key: string(how.Key), Users: own, Final: how.Final}, copied); err != nil {
			return err
		}
		status, err = m.AuthStatus(ctx)
		k.closed = closedAs{how, own.Revision, status.GetAuthRevision(), own.Enabled}
		return err
	})
}

func (k *Keeper) takeRemovals(ctx context.Context, m Source) error {
	removals, err := closing.Removed(ctx, m)
	if err != nil {
		return err
	}
	for _, removal := range removals {
		k.local.Logger.Warn("a right was taken away on the closed source, and so is taken away here", "change", removal.String())
		root := &recordpb.Caller{User: auth.Root, Revision: k.local.Parts.Auth.View().Revision()}
		_, err := k.local.Proposer.Propose(ctx, &recordpb.Command{Caller: root, Op: &recordpb.Command_Auth{Auth: removal}})
		gone := errors.Is(err, rpctypes.ErrGRPCUserNotFound) || errors.Is(err, rpctypes.ErrGRPCRoleNotFound) || errors.Is(err, rpctypes.ErrGRPCPermissionNotGranted)
		if err != nil && !gone {
			return err
		}
	}
	return nil
}

// Open opens the source, and gives the copy its new auth revision.
func (k *Keeper) Open(ctx context.Context, at move.Stamp, m Source) error {
	return k.exclusively(ctx, func() error {
		k.closed = closedAs{}
		found, err := closing.Open(ctx, m, k.local.ID, string(k.local.State().Key), k.local.Parts.Auth.View().Revision())
		if err != nil || !found || k.local.State().Phase != move.Following {
			return err
		}
		return k.storeListing(ctx, at, m, func(_, _ auth.State) certainty { return likely }, nil)
	})
}
