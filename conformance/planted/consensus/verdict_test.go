// Package consensus_test asks for the verdict on etcd raft, as an outside module would
// on its own. "make test-verdict" runs it, with and without faults.
package consensus_test

import (
	"testing"

	"github.com/rungkv/rung/conformance/verdict"
	etcdraft "github.com/rungkv/rung/modules/consensus-etcdraft"
)

func TestRung(t *testing.T) { verdict.Consensus(t, etcdraft.Driver{}) }
