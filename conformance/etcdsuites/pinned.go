//go:build pinned

package etcdsuites

// The tests of these packages are compiled from this module, so go.mod must keep
// what they import.
import (
	_ "go.etcd.io/etcd/tests/v3/common"
	_ "go.etcd.io/etcd/tests/v3/e2e"
)
