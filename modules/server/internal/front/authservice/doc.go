// Package authservice identifies clients. The [Guard] turns a request's token or
// certificate into a caller, and the [Service] is etcd's Auth API. Passwords are
// hashed, and secrets and times are chosen, here, before a proposal.
//
// # Tokens
//
// Every token names the auth revision of its login, and is void once its user's
// password is set at a later one. A simple token is signed with a replicated
// secret, so it is valid on every member and across restarts although a login
// writes nothing. It holds its own expiry. A member that sees it in use too
// close to that expiry replicates an extension in the background, so a token
// that is used at least once per TTL, on any members, never expires.
//
// A member may lag behind the one that issued or extended a token. So it passes
// a read barrier before it refuses a well-formed token, or acts on one that is
// newer than its own state.
//
// A call that stays open identifies its caller once, so it outlasts the token. The
// caller's permissions and password are checked again at each change to auth.
package authservice
