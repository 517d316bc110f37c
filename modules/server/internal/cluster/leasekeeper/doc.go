// Package leasekeeper renews and expires leases. The leader's [Keeper] runs a
// timer for each lease in the replicated table, and the other members' keepers
// forward their clients' renewals to it. Renewals that wait together share a trip.
//
// # A lease never expires early
//
// A renewal is normally not written to the log, so these rules protect it:
//
//   - The leader acknowledges a renewal only after a majority has confirmed its
//     leadership. Any later leader therefore starts its timers after the renewal
//     was sent, and it starts them from the full or the checkpointed time.
//   - An expiry or a checkpoint names the term in which it was decided, and is
//     refused in any other, since the proposer repeats commands across a change
//     of leader.
//   - It also names the lease's serial, so it cannot hit a later lease with the
//     same ID.
//   - Once a lease's expiry is decided, a renewal waits for the outcome.
//   - Once a checkpoint is decided, a renewal is acknowledged only after a
//     restart command has cleared the time left and changed the serial.
//
// # A busy member costs no lease
//
// A renewal waits only briefly for apply. After that the leader answers from its
// timers, and defers the few leases about which only apply can tell. Such an
// answer may miss a revocation that the leader has yet to apply, which for the
// holder is the same as one that follows the answer.
//
// Renewals may be held up on their way all the same, as when the process is
// paused. So the leader passes a read barrier before it decides on expiries, and
// if it finds that it is late, it first gives those renewals time to arrive.
//
// # A lease does expire
//
// The leader checkpoints a lease each time that it goes unrenewed for the
// checkpoint interval, so a lease that is kept alive costs no writes. A
// checkpoint leaves out the grace that a new leader adds, so the time left
// shrinks in every term that outlasts the interval.
package leasekeeper
