// Package closing closes the source of a move to all but Rung, and opens it again,
// through etcd's API alone.
//
// A closed source has auth on. Its own users have no role and a password that
// nothing matches, and its own roles equal Rung's. It also holds:
//
//   - [User], as whom Rung logs in;
//   - a record of the users and roles as they are on Rung, which undoes the closing;
//   - the ways in for [Abandon]. The rescue user has the root role. Its password is
//     [RescuePassword] if Rung has auth off. Otherwise it is a secret in the rescue
//     role, which every admin holds. An admin with a certificate reads it there, and
//     one with a password does so through a stand-in that has the same hash.
//
// An admin is a user that has the root role on Rung.
//
// Any request may be the last to arrive. Each therefore leaves a source that an
// admin can enter, and that [Open] can restore.
//
// The connection that these functions take must log in by itself, and again after a
// refusal: as [User] if that works, and else with the operator's credentials.
package closing
