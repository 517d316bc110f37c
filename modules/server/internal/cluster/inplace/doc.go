// Package inplace is one node's part in replacing etcd in place: it finds out what the
// other nodes run, founds Rung's cluster with them, and keeps plain etcd from starting
// while Rung decides. The move itself is package mover's.
//
// # Founding
//
// Rung's cluster has etcd's members. While etcd decides it is only a copy, so it is not
// changed when they change: every node gives it up, and they found another.
//
// Each node has a random nonce, and a founding names that of every member. A node takes
// part in one founding with each nonce, so it never votes in a cluster whose log it has
// lost. A node that sees another nonce than its founding's gives up too. None founds
// while another still holds a different founding, so they settle after one round.
//
// # Invariants
//
//   - A node that bars plain etcd serves every call itself. The bar is written before it
//     stops passing calls through, and removed after it passes them again.
//   - A copy that may hold writes that etcd lacks is given up only after another node has
//     given it up, and etcd has been found open.
//   - The record is saved before the copy is made, and before it is discarded.
package inplace
