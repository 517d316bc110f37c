// Package mover carries out a move from another cluster, the source. It decides
// nothing that package move could get wrong: every step is a command, which apply
// may refuse.
//
// This package only wires the parts together. The [Agent] is one member's share. The
// leader also runs the tasks of each phase, and takes an operator's steps one at a time.
//
//	local      this cluster, as the other parts see it
//	gate       whether this member may serve
//	follow     copies the source's keys, leases and compactions
//	users      copies users and roles, either way
//	trail      replays this cluster's revisions into the source
//	verify     compares the two sides
//	preflight  looks for reasons not to take a step
//	handover   the order of requests in a cut-over and in a return
//
// The parts that copy, replay and compare each name the few calls that they need of
// the source.
package mover
