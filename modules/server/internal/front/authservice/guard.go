package authservice

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"log/slog"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

// gatewayMark is metadata on every request that came through the JSON gateway.
// The certificate on such a connection is the server's, not the client's.
const gatewayMark = "grpcgateway-accept"

// Proposer replicates a command and returns the result of its local apply.
type Proposer interface {
	Propose(ctx context.Context, cmd *recordpb.Command) (proto.Message, error)
}

// Barrier waits until the local state holds every write acknowledged so far.
type Barrier interface {
	Wait(ctx context.Context) error
}

// GuardConfig is what a [Guard] needs.
type GuardConfig struct {
	Store    *auth.Store
	Proposer Proposer
	Barrier  Barrier
	// Tokens comes from [ParseTokens].
	Tokens Tokens
	// ClientCertAuth makes a verified certificate's common name the user of a
	// request that has no token.
	ClientCertAuth bool
	// Host has the clock by which tokens expire.
	Host   host.Host
	Logger *slog.Logger
}

// Guard identifies the clients behind requests.
type Guard struct {
	cfg      GuardConfig
	store    *auth.Store
	extender *extender
}

// NewGuard returns a guard. Tokens are extended only while it is run.
func NewGuard(cfg GuardConfig) *Guard {
	return &Guard{cfg: cfg, store: cfg.Store, extender: &extender{
		store: cfg.Store, proposer: cfg.Proposer, logger: cfg.Logger, now: cfg.Host.Now, ttl: cfg.Tokens.ttl,
		noted: wake.NewSignal(), pending: auth.Extensions{},
	}}
}

// Run replicates the extensions of tokens in use until ctx ends.
func (g *Guard) Run(ctx context.Context) { g.extender.run(ctx) }

// Caller returns the client of a request, or nil if it gave no credentials. It
// fails for a bad token while auth is on, and decides nothing else.
func (g *Guard) Caller(ctx context.Context) (*recordpb.Caller, error) {
	if IsRoot(ctx) {
		return &recordpb.Caller{User: auth.Root}, nil
	}
	if token, found := TokenOf(ctx); found {
		if caller, err := g.tokenCaller(ctx, token); caller != nil || err != nil {
			return caller, err
		}
	}
	// The certificate names the caller even while auth is off here, because auth may be on
	// by the time that a write applies.
	if g.cfg.ClientCertAuth {
		if name, found := CommonName(ctx); found {
			return &recordpb.Caller{User: name}, nil
		}
	}
	return nil, nil
}

// RequireUser is [Guard.Caller], but refuses an anonymous client while auth is on.
func (g *Guard) RequireUser(ctx context.Context) (*recordpb.Caller, error) {
	return g.require(ctx, func(caller *recordpb.Caller) error {
		if caller == nil && g.store.Enabled() {
			return rpctypes.ErrGRPCUserEmpty
		}
		return nil
	})
}

// RequireRoot refuses any client without the root role while auth is on. It goes
// by this member's state, and so needs no quorum.
func (g *Guard) RequireRoot(ctx context.Context) error {
	_, err := g.require(ctx, g.store.CheckRoot)
	return err
}

// ConfirmRoot is [Guard.RequireRoot] for a change to the cluster whose permission
// apply does not check. It catches up first, since the role may have been taken
// away through another member.
func (g *Guard) ConfirmRoot(ctx context.Context) error {
	if g.store.Enabled() {
		if err := g.cfg.Barrier.Wait(ctx); err != nil {
			return err
		}
	}
	return g.RequireRoot(ctx)
}

// CheckWatch decides whether a stream's client may watch a range, written as in
// the request. The error's text is etcd's reason for cancelling the watch.
func (g *Guard) CheckWatch(ctx context.Context, key, rangeEnd []byte) (*recordpb.Caller, error) {
	if len(key) == 0 {
		key = []byte{0}
	}
	return g.require(ctx, func(caller *recordpb.Caller) error { return g.store.CheckRange(caller, key, rangeEnd) })
}

// require runs a check that no read barrier precedes. It catches up before it
// refuses, since the right may just have been granted through another member.
func (g *Guard) require(ctx context.Context, check func(*recordpb.Caller) error) (*recordpb.Caller, error) {
	caller, err := g.Caller(ctx)
	if err != nil {
		return nil, err
	}
	if err = check(caller); err != nil && g.cfg.Barrier.Wait(ctx) == nil {
		err = check(caller)
	}
	return caller, err
}

// tokenCaller returns nil without an error while auth is off.
func (g *Guard) tokenCaller(ctx context.Context, text string) (*recordpb.Caller, error) {
	caller, valid := g.read(text)
	st := g.store.View()
	switch {
	case caller == nil:
	case st.Enabled() && caller.Revision <= st.Revision() && valid(st):
		return caller, nil
	case !st.Enabled() && caller.Revision < st.Revision():
		// Disabling raised the revision, so the token is merely left over.
	default:
		// A failure here is returned as it is: a client that is told that its
		// token is bad may give up more than the request.
		if err := g.cfg.Barrier.Wait(ctx); err != nil {
			return nil, err
		}
		if st = g.store.View(); st.Enabled() && valid(st) {
			return caller, nil
		}
	}
	if st.Enabled() {
		return nil, rpctypes.ErrGRPCInvalidAuthToken
	}
	return nil, nil
}

// read returns who a token claims to be, and a test of that claim against a
// state. The caller is nil if no state could make the token valid.
func (g *Guard) read(text string) (caller *recordpb.Caller, valid func(*auth.View) bool) {
	if signer := g.cfg.Tokens.jwt; signer != nil {
		claimed := signer.verify(text, g.cfg.Host.Now)
		return claimed, func(st *auth.View) bool { return st.LoginHolds(claimed) }
	}
	token, ok := decodeSimple(text)
	if !ok {
		return nil, nil
	}
	claimed := &recordpb.Caller{User: token.user, Revision: token.revision}
	return claimed, func(st *auth.View) bool {
		return token.signedWith(st.Secret()) && st.LoginHolds(claimed) && g.extender.use(token.simpleToken, g.cfg.Host.Now())
	}
}

// issue makes a token for a user whose password was checked at a revision.
func (g *Guard) issue(ctx context.Context, user string, revision uint64) (string, error) {
	if signer := g.cfg.Tokens.jwt; signer != nil {
		return signer.issue(user, revision, g.cfg.Host.Now())
	}
	secret, err := g.secret(ctx)
	if err != nil {
		return "", err
	}
	id := auth.TokenID(binary.BigEndian.Uint64(randomBytes(8)))
	return simpleToken{id: id, revision: revision, until: g.extender.expiry(g.cfg.Host.Now()), user: user}.encode(secret), nil
}

// secret returns the key of simple tokens. The first login after auth is enabled,
// or after a restore, makes it.
func (g *Guard) secret(ctx context.Context) ([]byte, error) {
	if secret := g.store.View().Secret(); len(secret) > 0 {
		return secret, nil
	}
	offer := &recordpb.AuthCommand_OfferSecret{OfferSecret: randomBytes(secretSize)}
	if err := propose(ctx, g.cfg.Proposer, &recordpb.AuthCommand{Op: offer}); err != nil {
		return nil, err
	}
	if secret := g.store.View().Secret(); len(secret) > 0 {
		return secret, nil
	}
	return nil, rpctypes.ErrGRPCAuthNotEnabled
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // It never fails.
	return b
}

// propose applies a command of the member's own, which has no caller.
func propose(ctx context.Context, p Proposer, cmd *recordpb.AuthCommand) error {
	_, err := p.Propose(ctx, &recordpb.Command{Op: &recordpb.Command_Auth{Auth: cmd}})
	return err
}

type rootKey struct{}

// AsRoot returns the context of a request whose right the member has checked by other means.
// It has no token.
func AsRoot(ctx context.Context) context.Context {
	md, _ := metadata.FromIncomingContext(ctx) // a copy, or nil
	md.Delete(rpctypes.TokenFieldNameGRPC)
	md.Delete(rpctypes.TokenFieldNameSwagger)
	return context.WithValue(metadata.NewIncomingContext(ctx, md), rootKey{}, rootKey{})
}

// IsRoot reports whether ctx comes from [AsRoot].
func IsRoot(ctx context.Context) bool { return ctx.Value(rootKey{}) != nil }

// TokenOf returns the token that a request carries.
func TokenOf(ctx context.Context) (token string, found bool) {
	for _, name := range [...]string{rpctypes.TokenFieldNameGRPC, rpctypes.TokenFieldNameSwagger} {
		if values := metadata.ValueFromIncomingContext(ctx, name); len(values) > 0 {
			return strings.TrimPrefix(values[0], "Bearer "), true
		}
	}
	return "", false
}

// CommonName returns the name in the verified certificate of a request's client. A
// request that came through the JSON gateway has none.
func CommonName(ctx context.Context) (name string, found bool) {
	client, found := peer.FromContext(ctx)
	if !found {
		return "", false
	}
	info, _ := client.AuthInfo.(credentials.TLSInfo)
	chains := info.State.VerifiedChains
	if len(chains) == 0 || len(chains[0]) == 0 || len(metadata.ValueFromIncomingContext(ctx, gatewayMark)) > 0 {
		return "", false
	}
	return chains[0][0].Subject.CommonName, true
}
