// Package kubestorage runs the tests that Kubernetes exports for its storage
// layer: every one that its etcd3 store runs, in the same variants, with that
// store on top of Rung. Each test gets a server of its own.
package kubestorage
