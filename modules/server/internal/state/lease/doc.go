// Package lease grants, renews and expires leases.
//
// The [Table] is replicated: which leases exist, their granted time, and the
// time left at their last checkpoint. It never reads a clock to decide the
// result of a command. The keys attached to a lease belong to package mvcc.
// The [Keeper] runs the timers, on the leader only, and answers the other
// members' questions about them. The [Service] is etcd's Lease API.
//
// # A lease never expires early
//
// A renewal is normally not written to the log, so these rules protect it:
//
//   - The leader acknowledges a renewal only after a read barrier in its own
//     term. Any later leader therefore starts its timers after the renewal was
//     sent, and it starts them from the full or the checkpointed time.
//   - An expiry or a checkpoint names the term in which it was decided, and is
//     refused in any other, since the proposer repeats commands across a change
//     of leader.
//   - It also names the lease's serial, so it cannot hit a later lease with the
//     same ID.
//   - Once a lease's expiry is decided, a renewal waits for the outcome.
//   - Once a checkpoint is decided, a renewal is acknowledged only after a
//     restart command has cleared the time left and changed the serial.
//
// # A lease does expire
//
// The leader checkpoints a lease each time that it goes unrenewed for the
// checkpoint interval, so a lease that is kept alive costs no writes. A
// checkpoint leaves out the grace that a new leader adds, so the time left
// shrinks in every term that outlasts the interval.
package lease
