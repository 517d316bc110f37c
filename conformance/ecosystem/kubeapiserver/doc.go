// Package kubeapiserver runs a real kube-apiserver on three members, over mutual
// TLS, while they are rolled to the newest release and back. No request to it is
// retried, and one watch must report every object once and in order.
package kubeapiserver
