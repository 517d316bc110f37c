// Package kubeadm takes the steps of "Kubernetes with kubeadm" in docs/following.md.
// The real kubeadm writes the certificates and the manifests into a scratch
// directory, and the test runs the manifests' commands in the kubelet's place.
package kubeadm
