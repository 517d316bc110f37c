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
	// strayPatience is how long a client has to replace a token of the other side. One that
	// cannot log in must then be refused, or it would try for ever.
	strayPatience = 10 * time.Second
	maxStrays     = 1 << 14
)

// strayTokens knows the simple tokens that have come to the side that did not issue them.
// Members do not all switch at the same instant, so even a client that has just logged in
// may bring one. On etcd's side it also knows etcd's own, since a member of etcd that is
// one entry behind refuses a token that another has just issued.
// The zero value is ready to use.
type strayTokens struct {
	mu        sync.Mutex
	firstSeen map[tokenDigest]time.Time
}

// isRecent reports whether the call in ctx has such a token, and has not had it for long.
func (s *strayTokens) isRecent(ctx context.Context, t *turn) bool {
	token, _ := authservice.TokenOf(ctx)
	// etcd's simple tokens have two parts, and a JWT, which is good on both sides, has three.
	if etcds := strings.Count(token, ".") == 1; !etcds && (t.own != nil || !authservice.LooksSimple(token)) {
		return false
	}
	digest := sha256.Sum256([]byte(token))
	s.mu.Lock()
	defer s.mu.Unlock()
	if first, seen := s.firstSeen[digest]; seen {
		return time.Since(first) < strayPatience
	}
	if s.firstSeen == nil || len(s.firstSeen) == maxStrays {
		s.firstSeen = map[tokenDigest]time.Time{}
	}
	s.firstSeen[digest] = time.Now()
	return true
}
