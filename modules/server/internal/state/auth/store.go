package auth

import (
	"maps"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/layout"
)

var errEmptyCommand = status.Error(codes.InvalidArgument, "rung: the auth command is empty")

// extensions says until when simple tokens are valid, for those that outlive
// the time written in them. A published map is not modified.
type extensions map[tokenID]unixMilli

// Store is the replicated users, roles and permissions. Its readers may run
// beside Load and Apply, which the caller runs one at a time.
type Store struct {
	state    atomic.Pointer[state]
	extended atomic.Pointer[extensions]
}

// NewStore returns a store with auth off and no users.
func NewStore() *Store {
	s := &Store{}
	s.state.Store(emptyState())
	s.extended.Store(&extensions{})
	return s
}

// Load replaces the state with the stored one.
func (s *Store) Load(r backend.Reader) error {
	st, extended, err := readRows(r)
	if err != nil {
		return err
	}
	s.extended.Store(&extended)
	s.state.Store(st)
	return nil
}

// Enabled reports whether clients must authenticate.
func (s *Store) Enabled() bool { return s.state.Load().enabled }

// Apply runs a command, after checking that the caller may.
func (s *Store) Apply(b backend.Batch, cmd *recordpb.AuthCommand, caller *recordpb.Caller) error {
	old := s.state.Load()
	c := &change{state: *old, batch: b}

	var err error
	switch op := cmd.GetOp().(type) {
	case *recordpb.AuthCommand_ExtendTokens:
		return s.extendTokens(b, op.ExtendTokens)
	case *recordpb.AuthCommand_OfferSecret:
		if c.enabled && len(c.secret) == 0 {
			c.secret = op.OfferSecret
		}
	default:
		if err = old.checkRoot(caller); err == nil {
			c.users, c.roles = maps.Clone(old.users), maps.Clone(old.roles)
			err = c.administer(cmd)
		}
	}
	if err != nil {
		return err
	}
	if err := putSettings(b, &c.state); err != nil {
		return err
	}
	published := c.state
	s.state.Store(&published)
	return nil
}

func (s *Store) extendTokens(b backend.Batch, cmd *recordpb.ExtendTokens) error {
	extended := maps.Clone(*s.extended.Load())
	for _, token := range cmd.GetTokens() {
		id, until := tokenID(token.Id), unixMilli(token.Until)
		if until <= extended[id] {
			continue
		}
		extended[id] = until
		if err := putExtension(b, token); err != nil {
			return err
		}
	}

	var ended []tokenID
	for id, until := range extended {
		if until < unixMilli(cmd.GetDropBefore()) {
			ended = append(ended, id)
		}
	}
	slices.Sort(ended)
	for _, id := range ended {
		delete(extended, id)
		if err := b.Delete(layout.Auth, tokenKey(id)); err != nil {
			return err
		}
	}
	s.extended.Store(&extended)
	return nil
}
