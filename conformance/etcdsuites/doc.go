// Package etcdsuites runs etcd's own tests with Rung as the server: tests/common,
// tests/e2e, and the model of tests/robustness. None of them is copied here. Run it
// with "make test-etcd-suites"; docs/compatibility.md describes it.
//
// A new version of etcd's tests must be read before it is run: some of them name
// addresses beyond this machine. exceptions.txt leaves those out.
package etcdsuites
