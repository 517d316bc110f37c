package authservice

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// DefaultTokenTTL is etcd's, for both kinds of token.
const DefaultTokenTTL = 5 * time.Minute

// Tokens is the choice of --auth-token.
type Tokens struct {
	// jwt is nil for simple tokens, and ttl applies only to those.
	jwt *jwtSigner
	ttl time.Duration
}

// ParseTokens reads the value of --auth-token, and the key files that it names.
// The ttl is that of simple tokens; zero means [DefaultTokenTTL].
func ParseTokens(spec string, ttl time.Duration) (Tokens, error) {
	if ttl <= 0 {
		ttl = DefaultTokenTTL
	}
	var (
		tokens = Tokens{ttl: ttl}
		err    error
	)
	switch kind, options, _ := strings.Cut(spec, ","); kind {
	case "simple", "":
	case "jwt":
		tokens.jwt, err = newJWTSigner(options)
	default:
		err = errors.New(`the kind must be "simple" or "jwt"`)
	}
	if err != nil {
		return Tokens{}, fmt.Errorf("--auth-token=%s: %w", spec, err)
	}
	return tokens, nil
}
