// Package proposer gets a member's writes and reads past the leader, wherever
// it is and however often it changes.
//
// A [Proposer] packs waiting commands into entries, and keeps only a few of those
// in flight, so that under overload callers wait here and the leader's backlog
// stays short. It sends an entry again when it may have been lost: the leader has
// changed, or does not confirm that it took the entry. That is safe because a
// command is named by (member, boot, sequence) and apply takes each name once.
// An entry is never sent again just because it is slow.
//
// The leader joins the members' entries into one. While many callers write, it waits a
// little for those that it expects; a lone caller never waits.
//
// A [Barrier] makes a local read linearizable, with one round trip for all the
// readers that are waiting.
package proposer
