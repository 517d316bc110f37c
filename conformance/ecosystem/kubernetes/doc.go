// Package kubernetes replaces the etcd of a real Kubernetes in place, as docs/moving.md
// says to, and then does what an operator does with kubeadm and with etcd's tools.
package kubernetes
