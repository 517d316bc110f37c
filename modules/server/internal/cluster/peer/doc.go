// Package peer connects the members of a cluster.
//
// Each member keeps one link to each other member, and sends its messages and
// calls on it; replies return on the same link. Bulk data gets a connection of
// its own. Every subsystem has a [Channel], which it sees as a
// consensus.Transport.
//
// A [Port] listens on the peer URLs and a [Dialer] connects to those of other
// members. With peer TLS on, nothing answers a caller that has no certificate,
// and a [Gate] turns away those whose certificate anyone could get.
//
// A connection starts as an HTTP request for [Route] that carries a [Hello] in
// a header. The answer is 101 with the other side's Hello, or a refusal in
// plain words. A link then carries frames:
//
//	payload length (4) | kind (1) | channel (1) | call number (8) | payload
//
// with big-endian integers. This format is the same in every release.
package peer
