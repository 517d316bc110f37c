package consensussuite_test

import (
	"testing"

	"github.com/onsi/ginkgo/v2"

	"github.com/rungkv/rung/conformance/consensussuite"
	etcdraft "github.com/rungkv/rung/modules/consensus-etcdraft"
	hashiraft "github.com/rungkv/rung/modules/consensus-hashiraft"
)

var (
	_ = consensussuite.Describe(etcdraft.Driver{})
	_ = consensussuite.Describe(hashiraft.Driver{})
)

func TestContract(t *testing.T) { ginkgo.RunSpecs(t, "Consensus contract") }
