package auth

import (
	"fmt"
	"hash/fnv"

	"github.com/rungkv/rung/modules/core/backend"
)

// ReadSum is [View.Sum] of the stored state.
func ReadSum(r backend.Reader) (uint64, error) {
	st, _, err := readRows(r)
	if err != nil {
		return 0, err
	}
	return st.Sum(), nil
}

// Sum is a checksum of whether auth is on, and of the users and roles. It reads
// them all.
func (st *View) Sum() uint64 {
	sum := fnv.New64a()
	add := func(format string, args ...any) { _, _ = fmt.Fprintf(sum, format, args...) } // a hash takes every write
	add("%t %d", st.enabled, st.revision)
	for _, name := range st.UserNames() {
		u := st.users[name]
		add(" user %x %x %t %x", name, u.PasswordHash, u.NoPassword, u.Roles)
	}
	for _, name := range st.RoleNames() {
		add(" role %x", name)
		for _, p := range st.roles[name].GetKeyPermission() {
			add(" %d %x %x", int32(p.PermType), p.Key, p.RangeEnd)
		}
	}
	return sum.Sum64()
}
