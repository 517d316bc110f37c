// Package integrity finds a member whose data differs from the others', and raises
// the CORRUPT alarm about it. The leader asks, and a majority of the answers decides.
//
// Every second, members compare a [machine.Digest] of the state after one entry:
// the revisions, the number of keys, the leases, the users and the roles. With it
// comes a running sum of the changes that each has made. Neither reads the backend.
//
// A scan compares the stored history, newest first, and then the index of the keys,
// in pieces and at a bounded rate. One begins when a member starts or installs a
// snapshot, when the leader changes, and on a schedule. One also begins, with no
// bound on its rate, if the running sums move apart. Those sums accuse nobody
// themselves, as they say nothing about the time before a member started.
//
// Sums are of logical content, and do not depend on the engine or the release.
// Nothing is stored or replicated for them. Questions and answers are JSON. A build
// that knows neither digests nor pieces answers null, and is asked for the hash of
// its whole store instead.
package integrity
