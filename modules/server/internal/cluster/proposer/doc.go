// Package proposer gets a member's writes and reads past the leader, wherever
// it is and however often it changes.
//
// A [Proposer] packs waiting commands into one entry, sends it to the leader,
// and sends again whatever may have been lost. That is safe because a command
// is named by (member, boot, sequence) and apply takes each name once. A
// [Barrier] makes a local read linearizable, with one round trip for all the
// readers that are waiting.
package proposer
