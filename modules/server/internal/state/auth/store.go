package auth

import (
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

var errEmptyCommand = status.Error(codes.InvalidArgument, "rung: the auth command is empty")

// TokenID tells simple tokens apart. It is not secret.
type TokenID uint64

// UnixMilli is a time on the wall clock, which members share.
type UnixMilli int64

// Extensions says until when simple tokens are valid, for those that outlive
// the time written in them. A published map is not modified.
type Extensions map[TokenID]UnixMilli

// Store is the published users, roles and permissions. It may be read from any goroutine.
type Store struct {
	view     published.Part[View]
	extended published.Part[Extensions]
}

// NewStore adds a store with auth off and no users to a state.
func NewStore(in *published.State) *Store {
	return &Store{
		view:     published.Add(in, emptyView().sealed(), func(former *View) { former.retire() }),
		extended: published.Add(in, &Extensions{}, nil),
	}
}

// View returns the present users and roles.
func (s *Store) View() *View { return s.view.Get() }

// Extensions returns the present extensions of simple tokens.
func (s *Store) Extensions() Extensions { return *s.extended.Get() }

// Enabled reports whether clients must authenticate.
func (s *Store) Enabled() bool { return s.View().enabled }

// Writer reads and changes the pending users, roles and permissions.
type Writer Store

// Writer is for the one goroutine that applies.
func (s *Store) Writer() *Writer { return (*Writer)(s) }

// View returns the users and roles that the commands so far have left.
func (w *Writer) View() *View { return w.view.Pending() }

// Load replaces the state with the stored one.
func (w *Writer) Load(r backend.Reader) error {
	st, extended, err := readRows(r)
	if err != nil {
		return err
	}
	w.extended.Set(&extended)
	w.view.Set(st.sealed())
	return nil
}

// Apply runs a command, after checking that the caller may.
func (w *Writer) Apply(b backend.Batch, cmd *recordpb.AuthCommand, caller *recordpb.Caller) error {
	old := w.View()
	c := &change{View: *old, batch: b}

	var err error
	switch op := cmd.GetOp().(type) {
	case *recordpb.AuthCommand_ExtendTokens:
		return w.extendTokens(b, op.ExtendTokens)
	case *recordpb.AuthCommand_OfferSecret:
		if c.enabled && len(c.secret) == 0 {
			c.secret = op.OfferSecret
		}
	default:
		if err = old.CheckRoot(caller); err == nil {
			c.users, c.roles = maps.Clone(old.users), maps.Clone(old.roles)
			err = c.administer(cmd)
		}
	}
	if err != nil {
		return err
	}
	if err := putSettings(b, &c.View); err != nil {
		return err
	}
	w.view.Set(c.sealed())
	return nil
}

func (w *Writer) extendTokens(b backend.Batch, cmd *recordpb.ExtendTokens) error {
	extended := maps.Clone(*w.extended.Pending())
	for _, token := range cmd.GetTokens() {
		id, until := TokenID(token.Id), UnixMilli(token.Until)
		if until <= extended[id] {
			continue
		}
		extended[id] = until
		if err := putExtension(b, token); err != nil {
			return err
		}
	}

	var ended []TokenID
	for id, until := range extended {
		if until < UnixMilli(cmd.GetDropBefore()) {
			ended = append(ended, id)
		}
	}
	slices.Sort(ended)
	for _, id := range ended {
		delete(extended, id)
		if err := b.Delete(tables.Auth, tokenKey(id)); err != nil {
			return err
		}
	}
	w.extended.Set(&extended)
	return nil
}
