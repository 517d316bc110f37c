package authservice

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

// maxPending bounds the extensions that wait for the log. A token that finds no
// room is noted at its next use.
const maxPending = 1 << 15

// extender keeps simple tokens alive while they are in use.
type extender struct {
	store    *auth.Store
	proposer Proposer
	logger   *slog.Logger
	now      func() time.Time
	ttl      time.Duration
	noted    wake.Signal

	mu sync.Mutex
	// pending is not replicated yet, but this member already honours it.
	pending auth.Extensions
}

// expiry is the end of a token that is issued or extended now. The quarter that
// it adds to the TTL spaces the writes for a busy token.
func (e *extender) expiry(now time.Time) auth.UnixMilli { return milli(now.Add(e.ttl + e.ttl/4)) }

// use reports whether a genuine token is still alive, and if so sees to it that
// it lives for another TTL, and a tenth more for the next extension to spread.
func (e *extender) use(token simpleToken, now time.Time) bool {
	wanted := milli(now.Add(e.ttl + e.ttl/10))
	if token.until >= wanted || e.replicated(token.id) >= wanted {
		return true
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	pending, noted := e.pending[token.id]
	if max(token.until, e.replicated(token.id), pending) <= milli(now) {
		return false
	}
	if pending < wanted && (noted || len(e.pending) < maxPending) {
		e.pending[token.id] = e.expiry(now)
		e.noted.Raise()
	}
	return true
}

func (e *extender) replicated(id auth.TokenID) auth.UnixMilli { return e.store.Extensions()[id] }

// run replicates extensions until ctx ends, with a pause that gathers many
// tokens into one command.
func (e *extender) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-e.noted:
		}
		if err := e.flush(ctx); err != nil {
			e.logger.Debug("could not extend auth tokens", "error", err)
			e.noted.Raise()
		}
		if wake.Sleep(ctx, min(e.ttl/20, time.Second)) != nil {
			return
		}
	}
}

func (e *extender) flush(ctx context.Context) error {
	e.mu.Lock()
	sent := maps.Clone(e.pending)
	e.mu.Unlock()
	if len(sent) == 0 {
		return nil
	}

	// Rows are kept for a TTL past their end, for members whose clocks are behind.
	extend := &recordpb.ExtendTokens{DropBefore: int64(milli(e.now().Add(-e.ttl)))}
	for id, until := range sent {
		extend.Tokens = append(extend.Tokens, &recordpb.TokenExtension{Id: uint64(id), Until: int64(until)})
	}
	if err := propose(ctx, e.proposer, &recordpb.AuthCommand{Op: &recordpb.AuthCommand_ExtendTokens{ExtendTokens: extend}}); err != nil {
		return err
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	maps.DeleteFunc(e.pending, func(id auth.TokenID, until auth.UnixMilli) bool { return until <= sent[id] })
	return nil
}
