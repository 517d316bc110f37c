package closing

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
)

// A permission is the only thing that the auth API both stores and shows, but etcd logs
// its key: that of every grant (since 3.6) and revocation as JSON, and that of a slow or
// failed request in full. A secret is therefore written in bytes that JSON cannot carry,
// and as two halves that take a request each.

// unprintable encodes to UTF-8's continuation bytes, each of which is logged as U+FFFD.
var unprintable = func() *base64.Encoding {
	var alphabet [64]byte
	for i := range alphabet {
		alphabet[i] = 0x80 + byte(i)
	}
	return base64.NewEncoding(string(alphabet[:])).WithPadding(base64.NoPadding)
}()

// halfKeys begin the keys of a secret's two permissions.
var halfKeys = [2]string{"rung-move/secret/1/", "rung-move/secret/2/"}

// newSecret has more than 128 random bits in each half.
func newSecret() string { return rand.Text() + rand.Text() }

func hide(secret string) (halves []permission) {
	for i, half := range []string{secret[:len(secret)/2], secret[len(secret)/2:]} {
		halves = append(halves, permission{Key: unprintable.AppendEncode([]byte(halfKeys[i]), []byte(half))})
	}
	return halves
}

// maxHalves bounds the pairs that reveal returns.
const maxHalves = 32

// reveal returns every pair of halves, since a role has several while its secret is replaced.
func reveal(perms []permission) (secrets []string) {
	var halves [2][]string
	for _, p := range perms {
		for i, prefix := range halfKeys {
			text, is := bytes.CutPrefix(p.Key, []byte(prefix))
			if half, err := unprintable.DecodeString(string(text)); is && err == nil && len(halves[i]) < maxHalves {
				halves[i] = append(halves[i], string(half))
			}
		}
	}
	for _, first := range halves[0] {
		for _, second := range halves[1] {
			secrets = append(secrets, first+second)
		}
	}
	return secrets
}

// cipherOf keeps a record out of the log. The secret is stored beside the record.
func cipherOf(secret string) (cipher.AEAD, error) {
	key := sha256.Sum256([]byte(secret))
	block, err := aes.NewCipher(key[:])
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
