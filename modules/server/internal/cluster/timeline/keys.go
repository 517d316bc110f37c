package timeline

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"filippo.io/age"
)

const maxKeyFileBytes = 1 << 20

// ErrWrongKey means that a file is not encrypted with any of the given keys.
var ErrWrongKey = errors.New("the key is wrong")

// KeyID names a key in headers and messages, and is no secret. It is empty for none.
type KeyID string

// Keys are those of a key file. The first encrypts, and each decrypts. The zero value reads and
// writes a backup that is not encrypted.
type Keys struct {
	all []key
	// text is the digest of the file.
	text Digest
}

type key struct {
	id        KeyID
	identity  age.Identity
	recipient age.Recipient
	// signing is the key of the HMAC.
	signing []byte
}

// NewKey returns the lines of a key file with a new post-quantum key, which age reads from version 1.3 on.
func NewKey() (text string, id KeyID, err error) {
	identity, err := age.GenerateHybridIdentity()
	if err != nil {
		return "", "", err
	}
	id = newKey(identity, identity.String(), identity.Recipient()).id
	return fmt.Sprintf("# Key %s of a Rung backup, which cannot be restored without it.\n%s\n", id, identity), id, nil
}

func newKey(identity age.Identity, secret string, recipient age.Recipient) key {
	k := key{identity: identity, recipient: recipient, signing: []byte(secret)}
	k.id, k.signing = KeyID(hex.EncodeToString(k.sign([]byte("rung-backup key id"))[:8])), k.sign([]byte("rung-backup signing"))
	return k
}

func (k key) sign(data []byte) []byte {
	mac := hmac.New(sha256.New, k.signing)
	_, _ = mac.Write(data) // it cannot fail
	return mac.Sum(nil)
}

// ReadKeys reads a key file. With no path there are no keys.
func ReadKeys(path string) (Keys, error) { return Keys{}.Reread(path) }

// Reread is [ReadKeys], and is cheap if the file still has these keys.
func (k Keys) Reread(path string) (Keys, error) {
	if path == "" {
		return Keys{}, nil
	}
	text, err := ReadKeyFile(path)
	if err != nil {
		return Keys{}, fmt.Errorf("--backup-key-file: %w", err)
	}
	if sum([]byte(text)) == k.text {
		return k, nil
	}
	keys, err := ParseKeys(text)
	if err != nil {
		return Keys{}, fmt.Errorf("--backup-key-file: %q %w", path, err)
	}
	return keys, nil
}

// ReadKeyFile returns the text of a file that is small enough to hold keys.
func ReadKeyFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxKeyFileBytes+1))
	if len(text) > maxKeyFileBytes {
		return "", fmt.Errorf("%q holds more than 1 MiB, and is no key file", path)
	}
	return string(text), err
}

// ParseKeys reads age's secret keys, one to a line. Its errors follow the file's name, and quote nothing.
func ParseKeys(text string) (Keys, error) {
	keys := Keys{text: sum([]byte(text))}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(text, "\ufeff"))
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if classic, err := age.ParseX25519Identity(line); err == nil {
			keys.all = append(keys.all, newKey(classic, classic.String(), classic.Recipient()))
		} else if hybrid, err := age.ParseHybridIdentity(line); err == nil {
			keys.all = append(keys.all, newKey(hybrid, hybrid.String(), hybrid.Recipient()))
		} else {
			return Keys{}, fmt.Errorf("has no whole secret key (AGE-SECRET-KEY-...) on line %d; `rung backup keygen` makes a key file", i+1)
		}
	}
	if len(keys.all) == 0 {
		return Keys{}, errors.New("holds no key; `rung backup keygen` makes a key file")
	}
	return keys, nil
}

// Current returns the key that encrypts.
func (k Keys) Current() KeyID { return k.current().id }

func (k Keys) current() key {
	if len(k.all) == 0 {
		return key{}
	}
	return k.all[0]
}

// Has reports whether files with that key can be read. Whoever has a key reads no file without
// one, since anyone could have written that.
func (k Keys) Has(id KeyID) bool {
	_, found := k.find(id)
	return found
}

func (k Keys) find(id KeyID) (key, bool) {
	for _, candidate := range k.all {
		if candidate.id == id {
			return candidate, true
		}
	}
	return key{}, id == "" && len(k.all) == 0
}

// Fingerprint returns a digest of data that tells nothing of it without the key.
func (k Keys) Fingerprint(id KeyID, data []byte) Digest {
	found, _ := k.find(id)
	return Digest(hex.EncodeToString(found.sign(append([]byte("fingerprint "), data...))[:16]))
}

// lacks is the error for a header whose key k does not have.
func (k Keys) lacks(h Header) error {
	switch {
	case h.Key == "":
		return fmt.Errorf("%w: %s is not encrypted. If the backup was made with --backup-unencrypted, give no --backup-key-file", ErrWrongKey, h.Name)
	case len(k.all) == 0:
		return fmt.Errorf("%w: %s is encrypted with key %s; give --backup-key-file", ErrWrongKey, h.Name, h.Key)
	}
	var ids []string
	for _, have := range k.all {
		ids = append(ids, string(have.id))
	}
	return fmt.Errorf("%w: %s is encrypted with key %s, and --backup-key-file has only %s", ErrWrongKey, h.Name, h.Key, strings.Join(ids, ", "))
}
