package passthrough

import (
	"context"
	"crypto/sha256"
	"strings"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/server/internal/front/authservice"
)

const (
	// renewalGrace is how long a simple token can renew a lease after its own side last let it.
	renewalGrace = time.Minute
	maxRenewed   = 1 << 16
)

type tokenDigest [sha256.Size]byte

// simpleTokenOf returns the digest of the token in ctx, unless that is a JWT, which has
// three parts and is good on both sides.
func simpleTokenOf(ctx context.Context) (digest tokenDigest, found bool) {
	token, found := authservice.TokenOf(ctx)
	if !found || strings.Count(token, ".") > 1 {
		return digest, false
	}
	return sha256.Sum256([]byte(token)), true
}

// renewedLeases knows which leases each simple token has lately renewed, so that it can go
// on with those after a switch. Patroni logs in again when any other call is refused, but
// demotes its primary when a renewal is. The zero value is ready to use.
type renewedLeases struct {
	mu      sync.Mutex
	byToken map[tokenDigest]*renewer
	leases  int
}

type renewer struct {
	// turn is the one in which the token was last accepted, and last when.
	turn *turn
	last time.Time
	// leases holds when each was last renewed.
	leases map[int64]time.Time
}

// note records a renewal that the token's own side has allowed.
func (r *renewedLeases) note(token tokenDigest, lease int64, t *turn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byToken == nil || r.leases >= maxRenewed {
		r.byToken, r.leases = map[tokenDigest]*renewer{}, 0
	}
	known := r.byToken[token]
	if known == nil {
		known = &renewer{leases: map[int64]time.Time{}}
		r.byToken[token] = known
	}
	if _, counted := known.leases[lease]; !counted {
		r.leases++
	}
	known.turn, known.last = t, time.Now()
	known.leases[lease] = known.last
}

// carried returns the token's renewals, if a switch has lately made it invalid.
func (r *renewedLeases) carried(token tokenDigest, now *turn) (_ renewer, is bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.byToken[token]
	if known == nil || known.turn == now || time.Since(known.last) > renewalGrace {
		return renewer{}, false
	}
	return *known, true
}

// allows reports whether a carried token may still renew a lease.
func (r *renewedLeases) allows(carried renewer, lease int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	last, renewed := carried.leases[lease]
	return renewed && time.Since(last) <= renewalGrace
}
