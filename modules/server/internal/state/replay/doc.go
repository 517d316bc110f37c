// Package replay applies a member's log to its stored state, with no peer and no
// quorum. The result is all that the member has.
//
// The stored state may be far behind the log, and the entries in between are of
// two kinds, which [Log.Tail] tells apart:
//
//   - Those known to be committed. No leader replaces them.
//   - The rest. Any of them may have been acknowledged, because a member learns
//     of a commit late and does not sync what it learns. Any of them may also be
//     replaced by a later leader.
//
// What is done with the rest depends on where the state goes:
//
//   - A backup ([InMemory]) and a new cluster ([ForceNewCluster]) apply them. No
//     other log can contradict either. An entry that was never committed then
//     takes effect, which its client has to allow for: it got no answer.
//   - A member that returns to its cluster after an offline migration neither
//     applies nor drops them. They stay in its log for the next leader to decide,
//     and [Rehearse] checks that they will do after the migration what they did,
//     on other members, before it.
package replay
