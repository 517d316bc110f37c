// Package consensus is the interface between Rung and a Raft implementation.
//
// The host supplies the three things that every implementation needs: a
// durable [Log], a [Transport] to the other members and the [StateMachine].
// It also forwards proposals and read barriers to the leader, repeats the
// proposals whose fate is unknown, and decides when to cut the log. A plug-in
// supplies only a [Node]: elections, replication and commitment. It may leave
// the exchange of snapshots to [SendSnapshot] and [ReceiveSnapshots]. The
// packages await and wire, below this one, hold code that plug-ins may share.
//
// # Starting
//
// There is no bootstrap call. A node always starts from its state machine's
// [Position], which holds the configuration. The founders of a cluster start
// from equal state machines at index 1 and term 1; a later member starts from
// a copy of another member's state, whose configuration may not include it
// yet. Before [Driver.Start] the host calls [Align], so the log always covers
// the position.
//
// # What a node guarantees
//
//   - Agreement. Every state machine is given the same commands at the same
//     indexes, in increasing order, each after its position. Indexes may
//     have gaps.
//   - Durability. A command is applied only once a majority of voters has
//     synced it, and only once it is durable in the local log.
//   - Elections. A majority of a configuration's voters, once they have applied
//     it, can elect a leader, even if crashes have cost their state machines
//     that change.
//   - Lost entries. A follower that lacks entries which it acknowledged to its
//     leader gets them again, or fails with [ErrLostEntries]. The leader goes on.
//   - Fresh reads. See [Node.ReadIndex]. No clock is trusted for safety.
//   - Catch-up. A member that needs entries which the leader has cut is sent a
//     [Snapshot], streamed in bounded memory.
//   - Promptness. While no message is lost, a commit reaches the followers, and
//     the leadership is handed over, without waiting for a timer. Members that
//     have just started elect a leader, or catch up with one, within a few
//     heartbeats.
//   - Independence of Apply. While a call of Apply lasts, the node goes on
//     replicating, voting, confirming reads and handing over its leadership.
//
// # What the host guarantees
//
//   - The position is stored atomically with the effects of its entries.
//   - [Node.Compact] is never asked to cut past the durable position.
//   - An [ID] is never used again after its member is removed or loses its
//     data.
//
// # Compatibility
//
// No interface here gains a method. A later ability is a further interface,
// which the other side looks for with a type assertion and can do without.
// Structs may gain fields whose zero value keeps today's behaviour, so write
// their literals with field names.
package consensus
