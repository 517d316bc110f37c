package consensussuite_test

import (
	"testing"

	"github.com/rungkv/rung/conformance/consensussuite"
	"github.com/rungkv/rung/conformance/internal/engines"
)

func TestContract(t *testing.T) {
	consensussuite.Run(t, engines.ConsensusModules()...)
}
