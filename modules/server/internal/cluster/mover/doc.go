// Package mover carries out a move from another cluster, the source. It decides
// nothing that package move could get wrong: every step is a command, which apply
// may refuse.
//
// Every member forwards its clients' requests while the source decides, and
// promises to stop when a cut-over begins (forward.go). The leader does the rest.
// Its background tasks (leader.go) each belong to some phases:
//
//	seeding     seed.go, spool.go
//	following   mirror.go for keys; reconcile.go for what a watch does not show; verify.go
//	trailing    trail.go, replay.go, sourceleases.go
//
// It also takes an operator's steps, one at a time (steps.go, cutover.go, back.go).
// A step that is found half done is aborted, and never resumed.
package mover
