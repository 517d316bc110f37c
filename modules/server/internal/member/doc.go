// Package member wires the parts of a server together, starts them in order and
// stops them in reverse. It also makes the decisions that need several parts at
// once: how an empty directory gets its first state, whether a directory is this
// member's own or an older copy, when to force a new cluster, when to admit
// clients, and to whom a leader hands over before it stops.
//
// There are three stages, each built from the one before:
//
//   - the replica: the data directory, the state machine, the log, the peers and
//     the consensus node;
//   - the background: the tasks that run on top of it;
//   - the front: what clients reach.
package member
