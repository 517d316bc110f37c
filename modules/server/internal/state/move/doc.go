// Package move is the replicated state of a move from another cluster, the
// source, and the commands that fill the copy of its data.
//
// The transitions of [State] are pure functions, and package handover's model check
// explores them with crashes, lost replies and late messages. They keep one rule: at any entry
// of the log, either the source decides or this cluster does.
//
//	None → Seeding → Following ⇄ CuttingOver → Trailing → Detached → Finalized
//	          ↑         ↓   ↑                     ⇅
//	          └──── Diverged└──────────────── Returning
//
// A promotion leads from Seeding, Following, Diverged or Abandoned to Finalized. A
// restored source leads from Detached, or from there through AwaitingRestore, back to
// Trailing. A source that is opened after the cut-over leads to Abandoned, and a
// reseeding from there to Seeding.
//
// Any command may arrive late, also from a leader that has been replaced. Each
// therefore carries the [Stamp] of the state in which it was decided, and is
// refused with [ErrOvertaken] once that state is over.
//
// # Rows
//
// Every value is a recordpb.MoveRow. The key "m" holds the state. The key "s",
// followed by the big-endian number of a change within its revision, holds the
// changes from there on of a revision that is still arriving.
package move
