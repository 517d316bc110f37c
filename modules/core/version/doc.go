// Package version decides which release a replicated cluster runs at.
//
// A [Catalogue] lists the releases and the features that each adds or removes.
// A [State] is the replicated half of the negotiation: its transitions are
// pure, check their preconditions when they are applied, and read only
// replicated ranges, never a catalogue. [State.NextStep] is the local half: it
// tells one member what to do next. No timer decides anything.
//
// The cluster version goes up through a [Raise]: each member first writes the
// target as its storage version, and then promises so through the log. It goes
// down at once, and each member then migrates its data.
//
// # Invariants
//
//   - A member's storage version is at least the version of everything on its
//     disk, and at least every cluster version that it has yet to apply.
//   - The cluster version rises only once every member that holds data has
//     promised, and a promise counts only for the raise that it names.
//   - No raise is open while a member migrates down.
//
// # What the host guarantees
//
//   - Every member applies the same transitions with the same log indexes.
//   - A binary opens no directory whose storage version is outside its range,
//     and halts before applying a cluster version outside it.
//   - The storage version is raised to the first cluster version, and to a
//     snapshot's, before either is stored. Only a [Step] lowers it; installing
//     a snapshot does not.
//   - A member performs one Step at a time, and makes it durable before the next.
package version
