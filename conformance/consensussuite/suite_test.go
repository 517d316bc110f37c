package consensussuite_test

import (
	"testing"

	"github.com/rungkv/rung/conformance/consensussuite"
	etcdraft "github.com/rungkv/rung/modules/consensus-etcdraft"
	hashiraft "github.com/rungkv/rung/modules/consensus-hashiraft"
)

func TestContract(t *testing.T) {
	consensussuite.Run(t, etcdraft.Driver{}, hashiraft.Driver{})
}
