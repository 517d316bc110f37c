// Package member wires the parts of a server together, starts them in order and
// stops them in reverse. It holds no logic of its own beyond that order.
//
// There are three stages, each built from the one before:
//
//   - the replica: the data directory, the state machine, the log, the peers and
//     the consensus node;
//   - the background: the tasks that run on top of it;
//   - the front: what clients reach.
package member
