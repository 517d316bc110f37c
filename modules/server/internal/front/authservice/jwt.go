package authservice

import (
	"crypto"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

var errVerifyOnly = status.Error(codes.Unknown, "auth: token signing attempted with verify-only key")

// jwtClaims are etcd's, so either server accepts the other's tokens.
type jwtClaims struct {
	User     string `json:"username"`
	Revision uint64 `json:"revision"`
	jwt.RegisteredClaims
}

// jwtSigner issues and verifies JSON Web Tokens with one method and key.
type jwtSigner struct {
	method jwt.SigningMethod
	ttl    time.Duration
	// private is nil on a member that only verifies.
	private crypto.PrivateKey
	public  crypto.PublicKey
}

func newJWTSigner(options string) (*jwtSigner, error) {
	s := &jwtSigner{ttl: DefaultTokenTTL}
	var private, public []byte
	seen := map[string]bool{}
	for option := range strings.FieldsFuncSeq(options, func(r rune) bool { return r == ',' }) {
		name, value, found := strings.Cut(option, "=")
		if !found || seen[name] {
			return nil, fmt.Errorf("option %q must be given once, as name=value", name)
		}
		seen[name] = true

		var err error
		switch name {
		case "sign-method":
			s.method = jwt.GetSigningMethod(value)
		case "priv-key":
			private, err = readKeyFile(value)
		case "pub-key":
			public, err = readKeyFile(value)
		case "ttl":
			if s.ttl, err = time.ParseDuration(value); err == nil && s.ttl <= 0 {
				err = errors.New("it must be positive")
			}
		default:
			err = errors.New("the options are sign-method, priv-key, pub-key and ttl")
		}
		if err != nil {
			return nil, fmt.Errorf("option %q: %w", name, err)
		}
	}
	return s, s.setKeys(private, public)
}

func readKeyFile(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	return os.ReadFile(path)
}

func (s *jwtSigner) setKeys(private, public []byte) error {
	switch s.method.(type) {
	case *jwt.SigningMethodHMAC:
		if len(private) == 0 {
			return errors.New("priv-key must name a file that holds the shared secret")
		}
		s.private, s.public = private, private
		return nil
	case *jwt.SigningMethodRSA, *jwt.SigningMethodRSAPSS:
		return setKeyPair(s, private, public, jwt.ParseRSAPrivateKeyFromPEM, jwt.ParseRSAPublicKeyFromPEM)
	case *jwt.SigningMethodECDSA:
		return setKeyPair(s, private, public, jwt.ParseECPrivateKeyFromPEM, jwt.ParseECPublicKeyFromPEM)
	case *jwt.SigningMethodEd25519:
		return setKeyPair(s, private, public, jwt.ParseEdPrivateKeyFromPEM, jwt.ParseEdPublicKeyFromPEM)
	default:
		return errors.New("sign-method must be EdDSA, or RS, PS, ES or HS followed by 256, 384 or 512")
	}
}

// setKeyPair parses whichever halves of a pair are given.
func setKeyPair[Private crypto.PrivateKey, Public crypto.PublicKey](s *jwtSigner, private, public []byte,
	parsePrivate func([]byte) (Private, error), parsePublic func([]byte) (Public, error),
) (err error) {
	if len(private) == 0 && len(public) == 0 {
		return errors.New("give priv-key, or pub-key alone for a member that only verifies")
	}
	if len(public) > 0 {
		if s.public, err = parsePublic(public); err != nil {
			return fmt.Errorf("pub-key is not a key for %s: %w", s.method.Alg(), err)
		}
	}
	if len(private) == 0 {
		return nil
	}
	if s.private, err = parsePrivate(private); err != nil {
		return fmt.Errorf("priv-key is not a key for %s: %w", s.method.Alg(), err)
	}
	// Every key type of the standard library has these methods.
	derived := s.private.(crypto.Signer).Public()
	if s.public != nil && !derived.(interface{ Equal(crypto.PublicKey) bool }).Equal(s.public) {
		return errors.New("pub-key does not belong to priv-key")
	}
	s.public = derived
	if _, err := s.method.Sign("trial", s.private); err != nil {
		return fmt.Errorf("priv-key cannot sign with %s: %w", s.method.Alg(), err)
	}
	return nil
}

func (s *jwtSigner) issue(user string, revision uint64, now time.Time) (string, error) {
	if s.private == nil {
		return "", errVerifyOnly
	}
	claims := jwtClaims{User: user, Revision: revision}
	claims.ExpiresAt = jwt.NewNumericDate(now.Add(s.ttl))
	return jwt.NewWithClaims(s.method, claims).SignedString(s.private)
}

// verify returns nil for a token that is forged, incomplete or expired.
func (s *jwtSigner) verify(text string, now func() time.Time) *recordpb.Caller {
	var claims jwtClaims
	key := func(*jwt.Token) (any, error) { return s.public, nil }
	_, err := jwt.ParseWithClaims(text, &claims, key, jwt.WithValidMethods([]string{s.method.Alg()}), jwt.WithTimeFunc(now))
	if err != nil || claims.User == "" || claims.Revision == 0 {
		return nil
	}
	return &recordpb.Caller{User: claims.User, Revision: claims.Revision}
}
