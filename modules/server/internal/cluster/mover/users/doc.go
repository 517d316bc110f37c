// Package users keeps the users and roles of the two sides equal.
//
// While the source decides, the leader copies them. etcd's API shows all but the
// hashes, which only a snapshot has. So a change that the API explains is stored at
// once, and a snapshot confirms the hashes later. Clients wait for the snapshot only if
// a password may have changed.
//
// While this cluster decides, the closed source is a function of its users and roles:
// see package closing.
package users
