// Package patroni runs a real Patroni primary and replica on three members with
// authentication on, while the members are rolled to the newest release and
// back, moved from etcd and back, or swapped from etcd in place. The primary must keep
// its lock and take every insert. After the loss of Rung, Patroni must fail over on etcd.
package patroni
