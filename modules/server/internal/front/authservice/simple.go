package authservice

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"time"

	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

func milli(t time.Time) auth.UnixMilli { return auth.UnixMilli(t.UnixMilli()) }

// A simple token is the URL-safe base64 of its ID, revision and expiry (eight
// big-endian bytes each), the user's name, and an HMAC-SHA-256 of all that.
// Every release uses this format.
const (
	simpleHeaderSize = 24
	secretSize       = 32
)

// simpleToken is a decoded token, which may be forged.
type simpleToken struct {
	id       auth.TokenID
	revision uint64
	until    auth.UnixMilli
	user     string
}

func (t simpleToken) encode(secret []byte) string {
	body := binary.BigEndian.AppendUint64(nil, uint64(t.id))
	body = binary.BigEndian.AppendUint64(body, t.revision)
	body = binary.BigEndian.AppendUint64(body, uint64(t.until))
	body = append(body, t.user...)
	return base64.RawURLEncoding.EncodeToString(append(body, sign(secret, body)...))
}

// signedToken is a token with the bytes that prove it.
type signedToken struct {
	simpleToken
	body, signature []byte
}

func decodeSimple(text string) (signedToken, bool) {
	raw, err := base64.RawURLEncoding.DecodeString(text)
	end := len(raw) - sha256.Size
	if err != nil || end <= simpleHeaderSize {
		return signedToken{}, false
	}
	return signedToken{
		simpleToken: simpleToken{
			id:       auth.TokenID(binary.BigEndian.Uint64(raw)),
			revision: binary.BigEndian.Uint64(raw[8:]),
			until:    auth.UnixMilli(binary.BigEndian.Uint64(raw[16:])),
			user:     string(raw[simpleHeaderSize:end]),
		},
		body:      raw[:end],
		signature: raw[end:],
	}, true
}

// LooksSimple reports whether text has the form of Rung's simple tokens, which etcd's never have.
func LooksSimple(text string) bool {
	_, ok := decodeSimple(text)
	return ok
}

// signedWith is false for an empty secret, with which anyone could sign.
func (t signedToken) signedWith(secret []byte) bool {
	return len(secret) > 0 && hmac.Equal(t.signature, sign(secret, t.body))
}

func sign(secret, body []byte) []byte {
	mac := hmac.New(sha256.New, secret)
	mac.Write(body)
	return mac.Sum(nil)
}
