// Package etcdchild runs the etcd that a member replaces in place, as a child process.
//
// The child has the operator's settings, but listens only on unix sockets in a directory
// that is closed to other users. The member holds the public ports, enforces the settings
// of client TLS there, and reaches the child through the Dial methods of [Child]. For a
// caller that is known by its certificate, the member shows the child a certificate with
// the same name, from an authority that nothing else trusts.
//
// On Linux the kernel kills the child when the member's process ends. Other systems have
// no such means: the child of a killed member runs on until it next writes to its log,
// which is a broken pipe by then. The next start waits for it, and names it if it stays.
package etcdchild
