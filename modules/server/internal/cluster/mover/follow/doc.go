// Package follow keeps a copy of the source while that decides. It seeds the copy from
// a snapshot, mirrors a watch into the log, and polls for the leases and compactions,
// which a watch does not show. Package users copies the users and roles.
package follow
