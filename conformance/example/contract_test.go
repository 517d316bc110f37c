package example_test

import (
	"testing"

	"github.com/rungkv/rung/conformance/backendsuite"
	"github.com/rungkv/rung/conformance/example"
)

func TestContract(t *testing.T) {
	backendsuite.Run(t, example.Driver{})
}
