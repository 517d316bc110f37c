package closing

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

// A role holds a record as the keys of its permissions, which begin with these. The
// marks are added as a closing gets on.
const (
	anyRecordKey = "rung-move/record/"
	recordKey    = anyRecordKey + "1/"
	stageMark    = "rung-move/stage/"
	sealMark     = "rung-move/seal/"
)

const (
	// maxRecordBytes keeps a record, in base64, within etcd's default limit on a request.
	maxRecordBytes = 1 << 20
	maxPlainBytes  = 64 << 20
)

// lockedHash is no bcrypt hash, so no password matches it.
var lockedHash = []byte("closed by a move to Rung")

// stage says whom a closing may have locked. Open leaves the others alone, since their
// passwords may have changed after the record was made. The numbers are stored.
type stage uint64

const (
	lockedNobody stage = iota
	lockedAdmins
	lockedAll
)

// record is what undoes a closing. Later releases and their rungctl read its JSON.
type record struct {
	ClusterID uint64 `json:"clusterID"`
	Final     bool   `json:"final,omitempty"`
	// Rung is Rung's users and roles.
	Rung directory `json:"rung"`

	KeyHash    []byte `json:"keyHash"`
	RescueHash []byte `json:"rescueHash"`
	// Secret is the rescue user's password.
	Secret string `json:"secret"`

	Stage stage `json:"stage"`
	// Behind says that the source had other users, roles or permissions than Rung when the
	// record was written. Until the record is sealed, a difference between the two therefore
	// does not show that anyone has changed the source.
	Behind bool `json:"behind,omitempty"`
	// Stale lists the users that have to be added anew: see account.stale. The seal
	// says that this was done, except for root, which cannot be deleted while auth is on.
	Stale []string `json:"stale,omitempty"`

	// seal is the auth revision at which the source was exactly closed(), or zero.
	seal uint64
}

// inLine reports whether the source has had the record's users, roles and permissions.
func (r *record) inLine() bool { return !r.Behind || r.seal != 0 }

// closed returns the users and roles of the closed source.
func (r *record) closed() directory {
	d, root := r.Rung.clone(), []string{auth.Root}
	d.Enabled = true
	d.Users[auth.Root] = account{} // auth cannot be on without it
	for _, name := range names(d.Users) {
		a := r.Rung.Users[name]
		locked := account{Hash: lockedHash, NoPassword: a.NoPassword}
		if name == auth.Root {
			locked.Roles = root
		}
		if r.Rung.Enabled && a.has(auth.Root) {
			locked = locked.with(rescue)
			if a.Hash != nil {
				d.Users[standInPrefix+name] = account{Hash: a.Hash, Roles: root}
			}
		}
		d.Users[name] = locked
	}
	d.Users[User] = account{Hash: r.KeyHash, Roles: root}
	d.Users[rescue] = account{Hash: r.RescueHash, Roles: root}
	if r.Rung.Enabled {
		d.Roles[rescue] = hide(r.Secret)
	}
	return d
}

// encode returns the permissions that hold the record. It is whole with the last.
func (r *record) encode() ([]permission, error) {
	plain, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	if _, err := zip.Write(plain); err != nil {
		return nil, err
	}
	if err := zip.Close(); err != nil {
		return nil, err
	}
	if zipped.Len() > maxRecordBytes || len(plain) > maxPlainBytes {
		return nil, fmt.Errorf("%w: %d users and %d roles take %d bytes compressed, and the limit is %d; delete those that are not in use",
			ErrTooLarge, len(r.Rung.Users), len(r.Rung.Roles), zipped.Len(), maxRecordBytes)
	}
	return encrypt(zipped.Bytes())
}

func encrypt(zipped []byte) ([]permission, error) {
	secret := newSecret()
	aead, err := cipherOf(secret)
	if err != nil {
		return nil, err
	}
	return append(hide(secret), permission{Key: base64.StdEncoding.AppendEncode([]byte(recordKey), aead.Seal(nil, nil, zipped, nil))}), nil
}

func decrypt(key []byte, secrets []string) ([]byte, error) {
	text, known := bytes.CutPrefix(key, []byte(recordKey))
	if !known {
		return nil, errors.New("its format is unknown; use the release that closed the source")
	}
	if len(secrets) != 1 {
		return nil, fmt.Errorf("it has %d secrets instead of one", len(secrets))
	}
	encrypted, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return nil, err
	}
	aead, err := cipherOf(secrets[0])
	if err != nil {
		return nil, err
	}
	return aead.Open(nil, nil, encrypted, nil)
}

// parseRecord returns nil for a role whose record never arrived.
func parseRecord(perms []permission) (*record, error) {
	i := slices.IndexFunc(perms, func(p permission) bool { return bytes.HasPrefix(p.Key, []byte(anyRecordKey)) })
	if i < 0 {
		return nil, nil
	}
	zipped, err := decrypt(perms[i].Key, reveal(perms))
	if err != nil {
		return nil, err
	}
	r, err := decodeRecord(zipped)
	if err != nil {
		return nil, err
	}
	marks := map[string]uint64{}
	for _, p := range perms {
		for _, mark := range []string{stageMark, sealMark} {
			if digits, is := bytes.CutPrefix(p.Key, []byte(mark)); is {
				n, err := strconv.ParseUint(string(digits), 10, 64)
				if err != nil {
					return nil, fmt.Errorf("%s is not followed by a number", mark)
				}
				marks[mark] = max(marks[mark], n)
			}
		}
	}
	r.Stage, r.seal = max(r.Stage, stage(marks[stageMark])), marks[sealMark]
	if r.Stage > lockedAll {
		return nil, fmt.Errorf("its stage %d is unknown", r.Stage)
	}
	return r, nil
}

func decodeRecord(zipped []byte) (*record, error) {
	zip, err := gzip.NewReader(bytes.NewReader(zipped))
	if err != nil {
		return nil, err
	}
	plain, err := io.ReadAll(io.LimitReader(zip, maxPlainBytes))
	if err != nil {
		return nil, err
	}
	r := new(record)
	if err := json.Unmarshal(plain, r); err != nil {
		return nil, err
	}
	r.Rung = r.Rung.own()
	if r.Rung.Enabled && !r.Rung.Users[auth.Root].has(auth.Root) {
		return nil, errors.New("it has auth on without a root user")
	}
	return r, nil
}
