package auth

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

var errEmptyCommand = status.Error(codes.InvalidArgument, "rung: the auth command is empty")

// TokenID tells simple tokens apart. It is not secret.
type TokenID uint64

// UnixMilli is a time on the wall clock, which members share.
type UnixMilli int64

// Extensions says until when simple tokens are valid, for those that outlive
// the time written in them. A published map is not modified.
type Extensions map[TokenID]UnixMilli

// Store is the replicated users, roles and permissions. Its readers may run
// beside Load and Apply, which the caller runs one at a time.
type Store struct {
	view     atomic.Pointer[View]
	extended atomic.Pointer[Extensions]
}

// NewStore returns a store with auth off and no users.
func NewStore() *Store {
	s := &Store{}
	s.publish(emptyView())
	s.extended.Store(&Extensions{})
	return s
}

// Load replaces the state with the stored one.
func (s *Store) Load(r backend.Reader) error {
	st, extended, err := readRows(r)
	if err != nil {
		return err
	}
	s.extended.Store(&extended)
	s.publish(st)
	return nil
}

func (s *Store) publish(st *View) {
	st.current, st.retire = context.WithCancel(context.Background())
	if old := s.view.Swap(st); old != nil {
		old.retire()
	}
}

// View returns the present users and roles.
func (s *Store) View() *View { return s.view.Load() }

// Extensions returns the present extensions of simple tokens.
func (s *Store) Extensions() Extensions { return *s.extended.Load() }

// Enabled reports whether clients must authenticate.
func (s *Store) Enabled() bool { return s.view.Load().enabled }

// Apply runs a command, after checking that the caller may.
func (s *Store) Apply(b backend.Batch, cmd *recordpb.AuthCommand, caller *recordpb.Caller) error {
	old := s.view.Load()
	c := &change{View: *old, batch: b}

	var err error
	switch op := cmd.GetOp().(type) {
	case *recordpb.AuthCommand_ExtendTokens:
		return s.extendTokens(b, op.ExtendTokens)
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
	published := c.View
	s.publish(&published)
	return nil
}

func (s *Store) extendTokens(b backend.Batch, cmd *recordpb.ExtendTokens) error {
	extended := maps.Clone(*s.extended.Load())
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
	s.extended.Store(&extended)
	return nil
}
