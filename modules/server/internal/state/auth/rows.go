package auth

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/authpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// Every row of tables.Auth is a recordpb.AuthRow. A key starts with its kind.
const (
	settingsKind = 's'
	userKind     = 'u'
	roleKind     = 'r'
	tokenKind    = 't'
)

// nameKey hashes a name, which may be longer than the backend's keys.
func nameKey(kind byte, name string) []byte {
	sum := sha256.Sum256([]byte(name))
	return append([]byte{kind}, sum[:]...)
}

func tokenKey(id TokenID) []byte {
	return binary.BigEndian.AppendUint64([]byte{tokenKind}, uint64(id))
}

func putRow(b backend.Batch, key []byte, row *recordpb.AuthRow) error {
	value, err := proto.Marshal(row)
	if err != nil {
		return fmt.Errorf("encode an auth row: %w", err)
	}
	return b.Put(tables.Auth, key, value)
}

func putSettings(b backend.Batch, st *View) error {
	settings := &recordpb.AuthSettings{Enabled: st.enabled, Revision: st.revision, Secret: st.secret}
	return putRow(b, []byte{settingsKind}, &recordpb.AuthRow{Row: &recordpb.AuthRow_Settings{Settings: settings}})
}

func putUser(b backend.Batch, u *recordpb.AuthUser) error {
	return putRow(b, nameKey(userKind, u.Name), &recordpb.AuthRow{Row: &recordpb.AuthRow_User{User: u}})
}

func putRole(b backend.Batch, role *authpb.Role) error {
	return putRow(b, nameKey(roleKind, string(role.Name)), &recordpb.AuthRow{Row: &recordpb.AuthRow_Role{Role: role}})
}

func putExtension(b backend.Batch, token *recordpb.TokenExtension) error {
	return putRow(b, tokenKey(TokenID(token.Id)), &recordpb.AuthRow{Row: &recordpb.AuthRow_Token{Token: token}})
}

// readRows returns everything that the table holds.
func readRows(r backend.Reader) (st *View, extended Extensions, err error) {
	st, extended = emptyView(), Extensions{}
	var users []*recordpb.AuthUser

	rows := r.Cursor(tables.Auth, nil, nil)
	defer func() { err = errors.Join(err, rows.Close()) }()
	for rows.Next() {
		var decoded recordpb.AuthRow
		if err := proto.Unmarshal(rows.Value(), &decoded); err != nil {
			return nil, nil, fmt.Errorf("auth row %x is damaged: %w", rows.Key(), err)
		}
		switch row := decoded.Row.(type) {
		case *recordpb.AuthRow_Settings:
			st.enabled, st.revision, st.secret = row.Settings.Enabled, row.Settings.Revision, row.Settings.Secret
		case *recordpb.AuthRow_User:
			users = append(users, row.User)
		case *recordpb.AuthRow_Role:
			st.setRole(string(row.Role.Name), row.Role)
		case *recordpb.AuthRow_Token:
			extended[TokenID(row.Token.Id)] = UnixMilli(row.Token.Until)
		default:
			return nil, nil, fmt.Errorf("auth row %x is of no known kind", rows.Key())
		}
	}
	for _, u := range users {
		st.setUser(u.Name, st.resolve(u))
	}
	return st, extended, nil
}
