package backendsuite_test

import (
	"testing"

	"github.com/rungkv/rung/conformance/backendsuite"
	"github.com/rungkv/rung/conformance/internal/engines"
)

func TestEngines(t *testing.T) {
	backendsuite.Run(t, engines.Backends()...)
}
