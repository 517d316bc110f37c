// Package cluster is the layer that talks to other members: it gets commands into
// the log, joins and reconfigures the cluster, and runs the leader's timers and
// each member's part of a change of version.
//
// It may use the network and clocks, and import state, disk, format, base and
// release. It changes replicated state only by proposing a command.
package cluster
