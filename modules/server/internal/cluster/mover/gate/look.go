package gate

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// Finding is what a look at the source shows, after this cluster has taken over.
type Finding int

// The findings.
const (
	// Unreachable is no answer, or one from another cluster.
	Unreachable Finding = iota
	// AsLeft is a source that is closed, or that this cluster has yet to close.
	AsLeft
	// OpenedByHand is a closed source whose auth has been turned off.
	OpenedByHand
	// Replaced is a source that has been restored or emptied, and has kept its cluster ID.
	Replaced
	// Abandoned is a source that the operator has gone back to.
	Abandoned
)

// Look asks one member of the source. Only a thorough look finds [OpenedByHand].
func Look(ctx context.Context, s move.State, m *source.Member, thorough bool) Finding {
	if !s.Closed {
		return lookForMark(ctx, s, m)
	}
	err := CheckClosed(ctx, s.Key, m)
	refusal, _ := errors.AsType[source.Refusal](err)
	switch {
	case refusal.WrongPassword || errors.Is(err, rpctypes.ErrGRPCUserNotFound):
		return explainOpen(ctx, s, m)
	case err != nil:
		return Unreachable
	case !thorough:
		return AsLeft
	}
	switch status, err := m.WithKey(s.Key).AuthStatus(ctx); {
	case err != nil:
		return Unreachable
	case !status.Enabled:
		return OpenedByHand
	default:
		return AsLeft
	}
}

// CheckClosed fails unless the source has the user with which it was closed.
func CheckClosed(ctx context.Context, key move.Key, m *source.Member) error {
	_, err := m.WithKey(key).Roles(ctx, closing.User)
	return err
}

func lookForMark(ctx context.Context, s move.State, m *source.Member) Finding {
	switch mark, err := m.Lease(ctx, closing.MarkID, false); {
	case err != nil || mark.GetHeader().GetClusterId() != s.Source.ClusterID:
		return Unreachable
	case mark.GrantedTTL > 0:
		return Abandoned
	default:
		return AsLeft
	}
}

// explainOpen tells a source that was opened from one that has lost its closing with
// its history.
func explainOpen(ctx context.Context, s move.State, m *source.Member) Finding {
	// A source that is awaited comes from a backup, and has all that the old one lacked.
	awaited := s.Phase == move.AwaitingRestore
	at, err := m.Position(ctx)
	if source.Refused(err) {
		return explainRefusal(ctx, s, m)
	}
	switch {
	case err != nil || at.ClusterID != s.Source.ClusterID:
		return Unreachable
	case at.Index >= s.Source.Index && (at.Revision >= s.Trailed) != awaited:
		return Abandoned
	case lookForMark(ctx, s, m) == Abandoned:
		return Abandoned
	default:
		return Replaced
	}
}

// explainRefusal is explainOpen with what needs no login. A source refuses one while it is
// being opened, if the operator's password was changed while it was closed, and if it was
// restored with other users. The refused login has left the member up to date.
func explainRefusal(ctx context.Context, s move.State, m *source.Member) Finding {
	header, err := m.PublicHeader(ctx)
	if err != nil || header.GetClusterId() != s.Source.ClusterID {
		return Unreachable
	}
	// While a restore is awaited, Trailed is what the backup must have.
	behind := header.GetRevision() < s.Trailed
	if s.Phase == move.AwaitingRestore && !behind {
		return Unreachable
	}
	// Once the trail has ended, a low revision shows no new restore: the source may have been
	// closed again as it was. Each closing records the index.
	if restored := behind && s.Phase == move.Trailing || s.Source.Index == lostIndex; !restored {
		// With nothing that shows a restore, it is safe only to assume that clients are back.
		indexing, cancel := context.WithTimeout(ctx, lookInterval/2)
		defer cancel()
		if index, err := m.PublicIndex(indexing); err != nil || index >= s.Source.Index {
			return Abandoned
		}
	}
	if lookForMark(ctx, s, m) == Abandoned {
		return Abandoned
	}
	return Replaced
}
