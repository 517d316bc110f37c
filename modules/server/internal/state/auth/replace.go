package auth

import (
	"bytes"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// Replace makes the users and roles those of another cluster. A user whose
// password is unchanged keeps its logins.
func (w *Writer) Replace(b backend.Batch, with State) error {
	old := w.View()
	for _, name := range old.UserNames() {
		if err := b.Delete(tables.Auth, nameKey(userKind, name)); err != nil {
			return err
		}
	}
	for _, name := range old.RoleNames() {
		if err := b.Delete(tables.Auth, nameKey(roleKind, name)); err != nil {
			return err
		}
	}
	if err := Import(b, with); err != nil {
		return err
	}

	// A revision that goes back belongs to another history, whose users are not these.
	if with.Revision >= old.revision {
		imported, _, err := readRows(b)
		if err != nil {
			return err
		}
		for _, name := range imported.UserNames() {
			if before, now := old.User(name), imported.User(name); before != nil && bytes.Equal(before.PasswordHash, now.PasswordHash) {
				now.PasswordRevision = before.PasswordRevision
				if err := putUser(b, now); err != nil {
					return err
				}
			}
		}
		if imported.enabled {
			imported.secret = old.secret
		}
		if err := putSettings(b, imported); err != nil {
			return err
		}
	}
	return w.Load(b)
}
