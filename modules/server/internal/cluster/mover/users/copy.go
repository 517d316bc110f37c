package users

import (
	"context"
	"errors"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// Copy brings the copy's users and roles up to date, or returns [ErrNeedsSnapshot]. It
// leaves them alone while the source may be closed.
func (k *Keeper) Copy(ctx context.Context, m Source) error {
	return k.exclusively(ctx, func() error { return k.copy(ctx, m) })
}

func (k *Keeper) copy(ctx context.Context, m Source) error {
	s := k.local.State()
	if s.Key != "" {
		return nil
	}
	status, err := m.AuthStatus(ctx)
	if err != nil || Current(k.local.Parts.Auth.View(), status) {
		return err
	}
	if status.AuthRevision != k.unexplained && k.local.Closes() {
		err := k.storeListing(ctx, s.Stamp, m, func(own, listed auth.State) certainty {
			// Each change raises the revision by one, but for turning auth on.
			changes := uint64(len(closing.Changes(own, listed)))
			if listed.Enabled && !own.Enabled {
				changes--
			}
			if listed.Revision == own.Revision+changes || !slices.ContainsFunc(own.Users, mayHavePassword) && listed.Revision > own.Revision {
				return likely
			}
			return unknown
		}, nil)
		if !errors.Is(err, ErrNeedsSnapshot) {
			return err
		}
	}
	k.unexplained = status.AuthRevision
	k.SnapshotWanted.Raise()
	return ErrNeedsSnapshot
}

func mayHavePassword(u *authpb.User) bool { return !u.GetOptions().GetNoPassword() }

// certainty says whether the hashes that the copy has are still the source's.
type certainty int

const (
	unknown certainty = iota
	// likely hashes are used until a snapshot has confirmed them.
	likely
	certain
)

// storeListing stores what the source's API shows, with the copy's hashes. If changed
// is not nil, it has the password of that user.
func (k *Keeper) storeListing(ctx context.Context, at move.Stamp, m Source, judge func(own, listed auth.State) certainty, changed *authpb.User) error {
	own, err := exported(k.local)
	if err != nil {
		return err
	}
	listed, err := closing.List(ctx, m)
	if err != nil {
		return err
	}
	hashes := judge(own, listed)
	if hashes == unknown {
		return ErrNeedsSnapshot
	}
	known := map[string]*authpb.User{}
	for _, u := range append(own.Users, changed) {
		known[string(u.GetName())] = u
	}
	for _, u := range listed.Users {
		// A new user gets no hash, and so cannot log in until the snapshot has come.
		u.Password, u.Options = known[string(u.Name)].GetPassword(), known[string(u.Name)].GetOptions()
	}
	unchecked := k.local.State().PasswordsUnchecked || hashes == likely && slices.ContainsFunc(listed.Users, mayHavePassword)
	if err := Store(ctx, k.local, at, listed, unchecked); err != nil {
		return err
	}
	if unchecked {
		k.SnapshotWanted.Raise()
	}
	return nil
}

// Confirm is Copy, and then takes the users from a snapshot if their hashes are not
// certain. Other changes can be made while the snapshot downloads.
func (k *Keeper) Confirm(ctx context.Context, m Source, snapshot func(context.Context) (auth.State, error)) error {
	err := k.Copy(ctx, m)
	s, before := k.local.State(), k.local.Parts.Auth.View()
	if !errors.Is(err, ErrNeedsSnapshot) && (err != nil || !s.PasswordsUnchecked || s.Key != "") {
		return err
	}
	exact, err := snapshot(ctx)
	if err != nil {
		return err
	}
	return k.exclusively(ctx, func() error {
		if now := k.local.Parts.Auth.View(); now.Revision() != before.Revision() && now.Revision() > exact.Revision ||
			now.Revision() == exact.Revision && now.Enabled() != exact.Enabled && now.Enabled() != before.Enabled() {
			return move.ErrOvertaken
		}
		// The stamp is from before the download, so apply refuses these users if a closing has
		// begun since.
		return Store(ctx, k.local, s.Stamp, exact, false)
	})
}
