// Package machine is the replicated state machine: it applies committed
// entries to the parts of the state, and owns the backend that holds them.
//
// Applying is a pure function of the state and the entry. The effects of a
// group of commands go into one batch together with the position and the record
// of which commands have run, so a crash leaves the state between two commands.
// A batch ends when its effects fill it, which may be inside an entry. One
// command may write any amount: see package undo. Replies and events follow the
// commit.
//
// A part refuses a command by returning a gRPC status, having written nothing.
// Any other error is a failure of this member, which then applies nothing more.
package machine
