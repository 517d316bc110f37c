// Package auth is the replicated users, roles and permissions. Readers of the
// [Store] take no lock: each change makes a new immutable [View].
//
// A write carries its caller through the log and is checked when it applies, by
// [Writer.Authorize], so every member decides alike. A read is checked after its
// read barrier. Either way the user's present permissions decide; a change to
// other users or roles never costs a client its login. A call that stays open is
// checked again whenever [View.Current] ends.
package auth
