package gate

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover/users"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
)

// fixture is a gate, and plays its peers.
type fixture struct {
	*st.Move
	*Gate
	t      *testing.T
	keeper *users.Keeper

	leaderless, vouches, uncompared, copyFails atomic.Bool
}

// newFixture returns a member with a copy of the source, whose gate is not yet run.
func newFixture(t *testing.T, s *st.Source) *fixture {
	f := &fixture{Move: st.Follow(s), t: t}
	f.Gate, f.keeper = New(f.Local, f.Client, f), users.NewKeeper(f.Local)
	return f
}

func (f *fixture) run() {
	st.Run(f.t, func(ctx context.Context) error { f.Run(ctx); return nil })
}

func (f *fixture) HasLeader() bool                   { return !f.leaderless.Load() }
func (f *fixture) AnyInService(context.Context) bool { return f.vouches.Load() }

func (f *fixture) Copying(context.Context) Copying {
	same := f.Client.Contact() != 0 && !f.uncompared.Load()
	return Copying{SameHistory: same, Mirroring: same}
}

func (f *fixture) CopyUsers(ctx context.Context) error {
	if m := f.Client.Usable(0); m != nil && !f.copyFails.Load() {
		return f.keeper.Copy(ctx, m)
	}
	return users.ErrLater
}

// admits checks the answer to a client that calls after a time.
func (f *fixture) admits(after time.Duration, want error) {
	f.t.Helper()
	time.Sleep(after)
	if err := f.Admit(f.t.Context()); !errors.Is(err, want) {
		f.t.Fatalf("a call got %v, want %v", err, want)
	}
}
