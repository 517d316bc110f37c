package auth

import (
	"go.etcd.io/etcd/api/v3/authpb"
	"google.golang.org/protobuf/proto"
)

const (
	// rowBytes is what a row counts towards the quota besides its content.
	rowBytes = 64
	// spanBytes is the memory of one span. Each user has the spans of all its roles,
	// so their number is the product of users and permissions.
	spanBytes = 48
)

// LogicalBytes returns the size that counts towards the quota.
func (s *Store) LogicalBytes() int64 {
	return s.View().bytes + int64(len(s.Extensions()))*rowBytes
}

func userBytes(u *user) int64 {
	if u == nil {
		return 0
	}
	return int64(rowBytes + proto.Size(u.AuthUser) + (len(u.readable)+len(u.writable))*spanBytes)
}

func roleBytes(role *authpb.Role) int64 {
	if role == nil {
		return 0
	}
	return int64(rowBytes + proto.Size(role))
}

// setUser changes a view that is not published yet. A nil user is deleted.
func (st *View) setUser(name string, u *user) {
	st.bytes += userBytes(u) - userBytes(st.users[name])
	if st.users[name] = u; u == nil {
		delete(st.users, name)
	}
}

// setRole is setUser for a role.
func (st *View) setRole(name string, role *authpb.Role) {
	st.bytes += roleBytes(role) - roleBytes(st.roles[name])
	if st.roles[name] = role; role == nil {
		delete(st.roles, name)
	}
}
